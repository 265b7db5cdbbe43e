"""How near to us an address is. A server may send us to none that is nearer than its own."""

import enum
import ipaddress
import socket
from contextlib import suppress

import trio

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class AddressScope(enum.IntEnum):
    LOOPBACK = 0
    LINK_LOCAL = 1  # where clouds serve a machine's credentials
    PRIVATE = 2
    PUBLIC = 3

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


def address_scope_of(host: str) -> AddressScope:
    """Judge an address, in any of its spellings. A name that is not known to be local is public."""
    host = host.lower().rstrip(".")
    if f".{host}".endswith(".localhost"):
        return AddressScope.LOOPBACK
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # such as 0x7f.1
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return AddressScope.PUBLIC
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address.is_site_local:
            return AddressScope.PRIVATE
        else:
            address = address.ipv4_mapped or address.sixtofour or address
    if address.is_loopback or address.is_unspecified:
        return AddressScope.LOOPBACK
    if address.is_link_local:
        return AddressScope.LINK_LOCAL
    return (
        AddressScope.PUBLIC
        if address.is_global and not address.is_multicast
        else AddressScope.PRIVATE
    )


async def addresses_of(host: str, port: int) -> list[str]:
    """Raises `OSError` or `UnicodeError`."""
    found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
