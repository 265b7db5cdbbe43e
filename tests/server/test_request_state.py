"""On the stateless revision, earlier answers travel with the client."""

import base64
import time

import pytest
import trio

import mcp_trio
from mcp_trio import Context

from .helpers import open_raw

CAN = {"elicitation": {}, "roots": {}}
YES, NO = {"action": "accept"}, {"action": "decline"}
KEY = bytes(32)


def replica(name="bank", **options):
    server = mcp_trio.Server(name, **options)

    @server.prompt()
    @server.tool(name="refund")
    @server.tool()
    async def pay(amount: int, ctx: Context):
        return " ".join([(await ctx.elicit("?", key=key)).action for key in "ab"])

    return server


async def send(server, method="tools/call", name="pay", amount=1, **params):
    async with open_raw(server, CAN) as request:
        return await request(method, name=name, arguments={"amount": amount}, **params)


async def first_round(server):
    result = (await send(server, inputResponses={"a": NO}))["result"]
    assert list(result["inputRequests"]) == ["b"]
    return result["requestState"]


async def test_a_replica_with_the_key_goes_on_and_an_answer_cannot_be_taken_back():
    state = await first_round(replica(state_key=KEY))
    answers = {"a": YES, "b": YES, "unasked": 5}
    reply = await send(replica(state_key=KEY), requestState=state, inputResponses=answers)
    assert reply["result"]["content"][0]["text"] == "decline accept"


async def test_a_missing_answer_is_asked_for_again():
    state = await first_round(server := replica())
    reply = await send(server, requestState=state, inputResponses={"b": None})
    assert list(reply["result"]["inputRequests"]) == ["b"]
    reply = await send(
        server, requestState=reply["result"]["requestState"], inputResponses={"b": NO}
    )
    assert reply["result"]["resultType"] == "complete"


def forged(state):
    version, payload, signature = state.split(".")
    changed = base64.urlsafe_b64decode(payload).replace(b"decline", b"accept")
    return f"{version}.{base64.urlsafe_b64encode(changed).decode()}.{signature}"


@pytest.mark.parametrize(
    "tamper", [forged, lambda s: s[:-1], lambda s: s + "\ud800", lambda _: "", lambda _: 5]
)
async def test_a_tampered_state_is_refused(tamper):
    state = await first_round(server := replica())
    reply = await send(server, requestState=tamper(state), inputResponses={"b": YES})
    assert reply["error"]["code"] == -32602


@pytest.mark.parametrize("other", [{"amount": 2}, {"name": "refund"}, {"method": "prompts/get"}])
async def test_the_state_of_another_request_is_refused(other):
    state = await first_round(server := replica())
    reply = await send(server, requestState=state, inputResponses={"b": YES}, **other)
    assert "not from this server, caller and request" in reply["error"]["message"]


@pytest.mark.parametrize("other", [{}, {"name": "shop", "state_key": KEY}])
async def test_the_state_of_another_server_is_refused(other):
    state = await first_round(replica(state_key=KEY))
    assert (await send(replica(**other), requestState=state))["error"]["code"] == -32602


async def test_an_old_state_is_refused(monkeypatch):
    state = await first_round(server := replica())
    later = time.time() + mcp_trio.Limits().answer_timeout + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert "expired" in (await send(server, requestState=state))["error"]["message"]


@pytest.mark.parametrize("answers", [[5], {"a": 5}, {"a": {"action": "maybe"}}])
async def test_a_malformed_answer_is_refused(answers):
    assert (await send(replica(), inputResponses=answers))["error"]["code"] == -32602


async def test_the_questions_of_one_nursery_go_out_together(server):
    @server.tool()
    async def pay(amount: int, ctx: Context):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.elicit, "?")
            nursery.start_soon(ctx.list_roots)

    assert len((await send(server))["result"]["inputRequests"]) == 2


def test_a_weak_key_is_refused():
    with pytest.raises(ValueError, match="at least 32 bytes"):
        replica(state_key=b"short")
