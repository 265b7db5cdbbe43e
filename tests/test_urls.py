"""The two loopback tests are guards, so each must err on its own safe side."""

import pytest

from mcp_trio._urls import is_loopback, may_be_loopback

CERTAIN = ["localhost", "127.0.0.1", "127.8.9.10", "::1"]
POSSIBLE = [
    *("app.localhost", "localhost.", "LOCALHOST", "127.0.0.1.", "127.1", "0x7f.1", "2130706433"),
    *("0.0.0.0", "0", "::", "64:ff9b::7f00:1", "2002:7f00:1::"),
]
ELSEWHERE = ["", "example.com", "localhost.example.com", "notlocalhost", "127.0.0.1.example.com"]


@pytest.mark.parametrize("host", [*CERTAIN, *POSSIBLE, *ELSEWHERE, "10.0.0.1", "fe80::1"])
def test_the_strict_test_takes_only_certain_hosts_and_the_wide_one_all_possible_ones(host):
    assert is_loopback(host) == (host in CERTAIN)
    assert may_be_loopback(host) == (host in CERTAIN + POSSIBLE)
