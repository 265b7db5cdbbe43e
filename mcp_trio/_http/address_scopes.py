"""How near to us an address is. A server may send us to none that is nearer than its own."""

import enum
import ipaddress
import socket

import trio

from .._os.sockets import resolving
from .._urls import address_in, may_be_loopback


class AddressScope(enum.IntEnum):
    """The kind of network that an address belongs to, from the nearest to the most distant."""

    LOOPBACK = 0
    LINK_LOCAL = 1  # where clouds serve a machine's credentials
    PRIVATE = 2
    PUBLIC = 3

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


def address_scope_of(host: str) -> AddressScope:
    """Judge an address, in any of its spellings. A name that is not known to be local is public."""
    if may_be_loopback(host):
        return AddressScope.LOOPBACK
    if (address := address_in(host)) is None:
        return AddressScope.PUBLIC
    if address.is_link_local:
        return AddressScope.LINK_LOCAL
    site_local = isinstance(address, ipaddress.IPv6Address) and address.is_site_local
    if site_local or address.is_multicast or not address.is_global:
        return AddressScope.PRIVATE
    return AddressScope.PUBLIC


async def addresses_of(host: str, port: int) -> list[str]:
    """Raises `OSError` or `UnicodeError`."""
    with resolving():
        found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
