"""Elicitation, sampling and roots, between the eras."""

import json

import trio

import mcp_trio
from tests.client.scripted import FORM, ROOTS, SAMPLE, run
from tests.serving.peers import until

from .helpers import ANSWERS, OLD, each_era, each_pair, serving, stateless, wire_to

CAN_ANSWER = {"elicitation": {}, "roots": {}}
ASK = {"name": "ask", "arguments": {"requests": [FORM]}, **stateless(CAN_ANSWER)}


def answering(result, answer):
    answers = dict.fromkeys(result["inputRequests"], answer)
    return {"requestState": result["requestState"], "inputResponses": answers}


@each_pair
async def test_each_kind_of_question_is_answered_and_the_tool_runs_once(upstream, front):
    async with (
        serving(upstream.proxy()) as place,
        mcp_trio.open_client(place.target, protocol=front, **ANSWERS) as client,
    ):
        form, sample, roots = await run(client, "ask", requests=[FORM, SAMPLE, ROOTS])
    assert form == {"action": "accept", "content": {"name": "Ada", "age": 30}}
    assert (sample["content"]["text"], roots["roots"]) == ("hello", [{"uri": "file:///work"}])
    first_rounds = [p for p in upstream.params("tools/call") if "requestState" not in p]
    assert len(first_rounds) == 1
    assert len(upstream.received("tools/call")) == (1 if upstream.revision == OLD else 2)


@each_era
async def test_the_server_learns_that_a_caller_cannot_answer(upstream, front):
    async with mcp_trio.open_client(upstream.proxy(), protocol=front, roots=["/"]) as client:
        (refusal,) = await run(client, "ask", requests=[SAMPLE])
    assert refusal["code"] == -32601


async def test_a_state_is_good_for_one_round(upstream):
    async with wire_to(upstream.proxy()) as wire:
        (asked,) = await wire.exchange("tools/call", ASK)
        again = ASK | answering(asked["result"], {"action": "decline"})
        (done,) = await wire.exchange("tools/call", again)
        (replayed,) = await wire.exchange("tools/call", again)
    assert done["result"]["structuredContent"]["value"] == [{"action": "decline"}]
    assert replayed["error"]["code"] == -32602
    assert len(upstream.received("tools/call")) == 1


async def test_a_question_that_is_left_out_is_asked_again(upstream):
    async with wire_to(upstream.proxy()) as wire:
        (first,) = await wire.exchange("tools/call", ASK)
        state = {"requestState": first["result"]["requestState"]}
        (second,) = await wire.exchange("tools/call", ASK | state)
    assert second["result"]["inputRequests"] == first["result"]["inputRequests"]


async def test_a_call_whose_caller_never_answers_is_cancelled(upstream):
    async with wire_to(upstream.proxy(limits=mcp_trio.Limits(answer_timeout=0.05))) as wire:
        await wire.exchange("tools/call", ASK)
        await until(lambda: upstream.received("notifications/cancelled"))


@each_era
async def test_roots_that_are_asked_for_outside_any_call_arrive_before_the_next(upstream, front):
    question = json.dumps({"jsonrpc": "2.0", "id": "early", **ROOTS})
    # The question follows the reply, so no request is open when it comes.
    parts = [f'{{"id":@ID,"result":{{"content":[]}}}}\n{question}\n']
    async with mcp_trio.open_client(upstream.proxy(), protocol=front, **ANSWERS) as client:
        await client.call_tool("raw", {"parts": parts})
        if front == OLD:
            await until(lambda: upstream.received()[-1].get("id") == "early")
        await run(client, "echo")
    answer, call = upstream.received()[-2:]
    assert answer["result"] == {"roots": [{"uri": "file:///work"}]}
    assert call["params"]["name"] == "echo"


async def test_a_withdrawn_question_is_withdrawn_from_the_caller(upstream):
    asked, withdrawn = trio.Event(), trio.Event()

    async def on_elicit(_):
        asked.set()
        try:
            await trio.sleep_forever()
        finally:
            withdrawn.set()

    def say(message):
        return {"parts": [json.dumps(message) + '\n{"id":@ID,"result":{"content":[]}}\n']}

    options = {"protocol": OLD, "on_elicit": on_elicit}
    async with mcp_trio.open_client(upstream.proxy(), **options) as client:
        await client.call_tool("raw", say({"id": "q", **FORM}))
        await asked.wait()
        notice = {"method": "notifications/cancelled", "params": {"requestId": "q"}}
        await client.call_tool("raw", say(notice))
        await withdrawn.wait()


@each_pair
async def test_an_open_question_keeps_an_idle_server(upstream, front):
    async def slowly(request):
        await trio.sleep(0.15)
        return ANSWERS["on_elicit"](request)

    server = upstream.proxy(idle_timeout=0.02)
    async with mcp_trio.open_client(server, protocol=front, on_elicit=slowly) as client:
        await run(client, "ask", requests=[FORM])
        *_, last = received = upstream.received()
        since = next(n for n, each in enumerate(received) if each.get("method") == "tools/call")
    assert not {"initialize", "server/discover"} & {m.get("method") for m in received[since:]}
    assert "Ada" in json.dumps(last)
