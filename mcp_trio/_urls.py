"""Reads URLs, and tells whether a host is this machine.

A URL that a user gives is read with `parse_url`, which needs only the standard library. A URL that
the HTTP client is about to request is an ``httpx.URL``, as ``httpx.Auth`` requires. A guard must
judge the host that comes from the parser whose result is dialled, since parsers can disagree.

There are two loopback tests, because a guard has to err on the safe side. One that *permits*
something on loopback uses `is_loopback`. One that *forbids* it uses `may_be_loopback`.
"""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def parse_url(url: str, schemes: tuple[str, ...], role: str = "the URL") -> SplitResult:
    """Return the parts of a URL that has one of these schemes, a host and a valid port, if any.

    The ValueError names the URL by its ``role``, and does not repeat what may be a secret.
    """
    try:
        parts = urlsplit(url)
        scheme, host, _ = parts.scheme, parts.hostname, parts.port
    except ValueError:
        raise ValueError(f"{role} has an invalid host or port") from None
    if scheme not in schemes:
        raise ValueError(f"{role} must begin with {' or '.join(f'{s}://' for s in schemes)}")
    if not host or not url.isprintable() or " " in parts.netloc:
        raise ValueError(f"{role} has no host, or has characters that a URL cannot hold")
    return parts


def is_loopback(host: str) -> bool:
    """The strict test: whether the host is ``localhost``, or a loopback address as usually written.

    It refuses ``app.localhost`` and ``0x7f.1``, which some resolvers look up in the DNS.
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def may_be_loopback(host: str) -> bool:
    """The wide test: whether any system would take the host for this machine, without the DNS."""
    if f".{host.lower().rstrip('.')}".endswith(".localhost"):
        return True
    address = address_in(host)
    return address is not None and (address.is_loopback or address.is_unspecified)


def address_in(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return the address that a host spells in any way, or the IPv4 address that it wraps."""
    host = host.lower().rstrip(".")
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # such as 0x7f.1
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
