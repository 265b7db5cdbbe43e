"""Steps that end a connection, or spoil it."""

from ...testing._wires import Wire
from .._trial import Symptom
from .raw_client import RawClient
from .raw_duplex import StdioClient
from .raw_http import HttpClient
from .trial import ServerTrial


async def close(run: ServerTrial, client: RawClient, choice: int = 0) -> bool:
    await run.leave(client)
    return True


async def fin(run: ServerTrial, client: RawClient, choice: int = 0) -> bool:
    client.end(Wire.close, "closes without a word", "close()")
    return True


async def rst(run: ServerTrial, client: RawClient, choice: int = 0) -> bool:
    client.end(Wire.reset, "resets", "reset()")
    return True


async def half_close(run: ServerTrial, client: RawClient, choice: int) -> bool:
    client.end(Wire.half_close, "closes its writing half", "half_close()")
    return True


async def kill_host(run: ServerTrial, client: RawClient, choice: int) -> bool:
    assert isinstance(client, StdioClient)
    was_sound = client.sound
    client.process.child.close_stdout()
    client.end(Wire.drop, "dies: both pipes close", "close()")
    run.expect_exit(client, is_orderly=was_sound)
    return True


async def terminate(run: ServerTrial, client: RawClient, choice: int) -> bool:
    assert isinstance(client, StdioClient)
    client.end(Wire.half_close, "closes stdin and sends SIGTERM", "leave()")
    run.trial.recording.act("server.send_signal('SIGTERM')")
    if client.process.child.returncode is None:
        client.process.view.signal("SIGTERM")
    run.expect_exit(client, is_orderly=False)
    return True


async def spoil_handshake(run: ServerTrial, choice: int, *, malformed: bool) -> bool:
    """With ``choice``, the client does not even wait for the answer to its greeting."""
    client = await run.open()
    client.sound = False
    greeting = await client.greet(malformed=malformed)
    if not choice:
        await run.await_greeting(client, greeting)
    return await (close if run.is_stdio else fin)(run, client)


async def cut(run: ServerTrial, client: RawClient, choice: int) -> bool:
    share = (choice + 128) % 256 / 256
    client.note("client", f"sends {share:.0%} of a request")
    client.record(f"request('tools/list', share={share:.3f})")
    await client.transmit(client.build("tools/list", {}), share=share)
    client.sound = False
    return await (close if run.is_stdio else rst if choice % 2 else fin)(run, client)


async def stall(run: ServerTrial, client: RawClient, choice: int) -> bool:
    client.note("client", "stops reading")
    client.record("stop_reading()")
    client.sound = False
    for wire in client.wires:
        wire.stop_reading()
    return True


async def expire_session(run: ServerTrial, client: RawClient, choice: int) -> bool:
    if not isinstance(client, HttpClient) or not client.session or not client.sound:
        return False
    trial = run.trial
    deletion = await client.delete()
    await trial.until_overdue(lambda: deletion.ended, trial.timeout + run.backlog())
    trial.check("keeps-answering", ["no response to DELETE"] * (deletion.status is None))
    if deletion.status is not None and deletion.status < 300:
        late = await client.probe()
        await trial.until_overdue(lambda: late.is_over, trial.timeout + run.backlog())
        if not late.excused:
            text = f"{late} got {late.fate} in a deleted session"
            trial.check("session-ends", [Symptom(text, about=late.name)] * (late.status != 404))
        streams = list(client.streams)
        trial.expect(
            "streams-end-with-session",
            lambda: [
                Symptom("the GET stream is still open", about=client.name)
                for s in streams
                if not s.ended and s.wire and s.wire.is_open and not s.wire.is_deaf
            ],
        )
    return True
