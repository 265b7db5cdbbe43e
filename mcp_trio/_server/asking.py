"""A handler's questions: each returns a recorded answer, or unwinds the handler to get one."""

import base64
import hashlib
import hmac
import json
import math
import time
from collections import Counter
from typing import Any

import trio

from .._errors import RemoteError
from .._rpc.call import Call, invalid_params
from .._rpc.identity import principal
from .._wire import codec
from .._wire.jsonrpc import MISSING_CAPABILITY, Json

_STATE_FORMAT = "v1"
_NOT_PART_OF_THE_REQUEST = ("_meta", "inputResponses", "requestState")


class InputNeeded(Exception):  # noqa: N818 - not an error
    """The handler has been unwound, and is to run again once these questions are answered."""

    def __init__(self, questions: Json, answered: Json) -> None:
        self.questions = questions
        self.answered = answered


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Questions:
    """Of one run of a handler. Unwinding is a cancellation, which no ``except`` swallows."""

    def __init__(self, call: Call) -> None:
        self.unwinding = trio.CancelScope()
        self._call = call
        self._open: Json = {}
        self._times_asked: Counter[str] | None = None

    async def ask(self, method: str, params: Json, key: str | None, needs: Json) -> Any:
        # Without a key of its own, an answer counts only for the very words that the user saw.
        key = key or f"{method.partition('/')[0]}-{_digest(params)[:16]}"
        self._times_asked = times = self._times_asked or Counter()
        times[key] += 1
        if times[key] > 1:
            key = f"{key}-{times[key]}"
        if (answer := self._call.answers.get(key)) is not None:
            await trio.lowlevel.cancel_shielded_checkpoint()
            return answer
        _require(self._call.peer.capabilities, needs)
        self._open[key] = {"method": method, "params": params}
        self.unwinding.cancel()
        if trio.current_effective_deadline() != -math.inf:
            del self._open[key]
            raise RuntimeError("only the handler itself can ask, and not inside a shield")
        return await trio.sleep_forever()

    def raise_if_open(self) -> None:
        if self._open:
            # All answers, since a task may have been unwound before it came to its own.
            answers = {key: a for key, a in self._call.answers.items() if a is not None}
            raise InputNeeded(self._open, answers)
        if self.unwinding.cancelled_caught:
            raise RuntimeError("only the handler itself can ask, and not inside a shield")


def _require(declared: Json, needs: Json) -> None:
    for name, parts in needs.items():
        have = declared.get(name)
        if have == {} and name == "elicitation":
            have = {"form": {}}  # from before there were modes
        if not isinstance(have, dict) or any(have.get(part) is None for part in parts):
            wanted = ".".join([name, *parts])
            raise RemoteError(
                MISSING_CAPABILITY,
                f"this request needs a client with the capability {wanted}",
                {"requiredCapabilities": needs},
            )


def _signature(call: Call, key: bytes, payload: str) -> str:
    request = call.request
    salient = {k: v for k, v in request.params.items() if k not in _NOT_PART_OF_THE_REQUEST and v}
    bound = _digest(
        [call.running.server._info.name, principal(call.identity), request.method, salient]
    )
    return hmac.new(key, f"{bound}.{payload}".encode(errors="replace"), "sha256").hexdigest()


def seal(call: Call, answered: Json) -> str:
    """Return a ``requestState`` that holds only for this caller and request, and not for long."""
    state = {"expires": time.time() + call.running.limits.answer_timeout, "answers": answered}
    payload = f"{_STATE_FORMAT}.{base64.urlsafe_b64encode(codec.encode(state)).decode()}"
    return f"{payload}.{_signature(call, call.running.server._state_key, payload)}"


def unseal(call: Call, sealed: object) -> Json:
    payload, _, signature = str(sealed).rpartition(".")
    expected = _signature(call, call.running.server._state_key, payload)
    version, _, encoded = payload.partition(".")
    genuine = hmac.compare_digest(signature.encode(errors="replace"), expected.encode())
    if not genuine or version != _STATE_FORMAT:
        raise invalid_params("requestState is not from this server, caller and request")
    state = codec.decode(base64.urlsafe_b64decode(encoded))
    if state["expires"] < time.time():
        raise invalid_params("requestState has expired; send the request anew")
    answers: Json = state["answers"]
    return answers
