"""Starts a server's processes: ahead of need, and on a network each at a port of its own."""

import os
import random
import re
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import attrs
import trio

from ..._os.streams import BROKEN
from ..._text import public_url
from .._outside import CannotFuzzError, ProcessView, SubjectProcess
from .raw_duplex import Address

START_TIMEOUT = 60

_POLL = 0.02
# These lie below the ports that systems give to outgoing connections.
_SPARE_PORTS = range(20_000, 32_000)
_STARTS_ON_SPARE_PORTS = 2


@attrs.frozen
class Instance:
    """One running copy of a server."""

    process: SubjectProcess
    #: The port that it was given in place of the user's, if any.
    port: int | None = None
    #: The process that listens, which a launcher such as ``npx`` may have started.
    listener: ProcessView | None = None

    @property
    def server(self) -> ProcessView:
        return self.listener or self.process.view


def at_port(address: Address, port: int | None) -> Address:
    if port is None:
        return address
    parts = urlsplit(address.url)
    netloc = f"{parts.netloc.rpartition(':')[0]}:{port}"
    return attrs.evolve(address, url=parts._replace(netloc=netloc).geturl())


class Launcher:
    """The source of a server's processes, which all jobs share."""

    def __init__(
        self, nursery: trio.Nursery, command: tuple[str, ...], address: Address | None
    ) -> None:
        #: Whether several copies may run at once. On a network, each then gets a spare port.
        self.overlaps = False
        self._nursery = nursery
        self._command = command
        self._address = address
        self._port = urlsplit(address.url).port if address else None
        self._mention = re.compile(rf"(?<![\w.]){self._port}(?![\w.])")
        self._has_seen_listener = False
        self._spare: _Spare | None = None

    def obstacle_to_overlap(self) -> str | None:
        """Say why two copies cannot run at once, as far as that is known without trying."""
        if self._address is None:
            return None
        mentions = sum(len(self._mention.findall(word)) for word in self._command)
        if self._port is None or mentions > 1 or not (mentions or self._has_port_variable):
            return "its port must stand once in its command, or in $PORT, to be replaced"
        return None if self._has_seen_listener else "the process that listens is out of sight"

    @property
    def _has_port_variable(self) -> bool:
        return os.getenv("PORT") == str(self._port)

    async def take(self) -> Instance:
        """Return a copy that no trial has used. Raises `CannotFuzzError`."""
        spare, self._spare = self._spare, None
        if self.overlaps and spare is not None:
            self.start_ahead()
            await spare.is_ready.wait()
            if spare.instance is not None and not spare.instance.process.has_ended:
                return spare.instance
            if spare.instance is not None:  # it may have given up on a client that never came
                await spare.instance.process.stop()
        return await self._start()

    def start_ahead(self) -> None:
        """From now on, keep one copy started before it is needed."""

        async def start(spare: _Spare) -> None:
            try:
                with suppress(CannotFuzzError):  # whoever takes it will try again
                    spare.instance = await self._start()
            finally:
                spare.is_ready.set()

        self._spare = _Spare()
        self._nursery.start_soon(start, self._spare)

    async def _start(self) -> Instance:
        if self._address is None:
            return Instance(await SubjectProcess.start(self._command, self._nursery))
        if not self.overlaps:
            with suppress(*BROKEN):
                (await self._address.dial()).close()
                raise CannotFuzzError(
                    f"something listens at {public_url(self._address.url)} already"
                )
            return await self._start_listening(self._address, None)
        for _ in range(_STARTS_ON_SPARE_PORTS - 1):
            with suppress(CannotFuzzError):  # another program may have taken the port meanwhile
                return await self._start_listening(self._address, _spare_port())
        return await self._start_listening(self._address, _spare_port())

    async def _start_listening(self, address: Address, port: int | None) -> Instance:
        command, env = self._command, None
        if port is not None:
            command = tuple(self._mention.sub(str(port), word) for word in command)
            env = {"PORT": str(port)} if self._has_port_variable else None
        process = await SubjectProcess.start(command, self._nursery, env)
        self._nursery.start_soon(_discard_output, process)
        address, began = at_port(address, port), trio.current_time()
        with trio.move_on_after(START_TIMEOUT):
            while not process.has_ended:
                # A spare port is dialled only once it is known to belong to this process.
                if port is None or process.view.listener(port) is not None:
                    with suppress(*BROKEN):
                        (await address.dial()).close()
                        return self._instance(process, port)
                await trio.sleep(max(_POLL, (trio.current_time() - began) / 10))
        details = "".join(f"\n  {line}" for line in process.describe_exit())
        await process.stop()
        raise CannotFuzzError(f"the server did not listen at {public_url(address.url)}{details}")

    def _instance(self, process: SubjectProcess, port: int | None) -> Instance:
        listening_at = port or self._port
        pid = process.view.listener(listening_at) if listening_at else None
        self._has_seen_listener |= pid is not None
        return Instance(process, port, ProcessView(pid, kept=False) if pid else None)


@attrs.define
class _Spare:
    """A copy that is being started ahead."""

    instance: Instance | None = None
    is_ready: trio.Event = attrs.Factory(trio.Event)


def _spare_port() -> int:
    for port in random.SystemRandom().sample(_SPARE_PORTS, 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise CannotFuzzError("there is no free port for another copy of the server")


async def _discard_output(process: SubjectProcess) -> None:
    with suppress(*BROKEN):
        while await process.child.receive_some():
            pass
