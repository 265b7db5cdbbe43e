"""An exception from the user's code leaves each public block as it came, even a frozen one."""

import dataclasses
import sys

import pytest

from mcp_trio import fuzz
from mcp_trio.testing import assert_no_leaks, cancel_sweep, open_faulty_server

from ..fuzz.server import planted


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: int = 1


def fail(*arguments):
    raise FrozenError


@pytest.mark.parametrize("transport", ["stdio", "http", "sse", "websocket", "tcp", "unix"])
async def test_from_the_block_of_a_faulty_server(transport):
    with pytest.raises(FrozenError):
        async with open_faulty_server(transport=transport):
            fail()


def test_from_a_leak_check_as_a_block_and_as_a_decorator():
    with pytest.raises(FrozenError), assert_no_leaks():
        fail()
    decorated = assert_no_leaks()(fail)
    for _ in range(2):
        with pytest.raises(FrozenError):
            decorated()


async def test_from_a_swept_function_with_its_note():
    async def swept():
        fail()

    with pytest.raises(FrozenError, match="cancel sweep, point 1"):
        await cancel_sweep(swept)


async def test_from_the_progress_callback_of_the_fuzzer():
    subject = fuzz.ServerSubject(command=[sys.executable, planted.__file__, "none"])
    with pytest.raises(FrozenError):
        await fuzz.explore(subject, runs=1, on_progress=fail)
