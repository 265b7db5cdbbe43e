"""Steps of the tasks extension. A task outlives its request, and on a network its client too."""

from ..._wire.jsonrpc import Json
from .._trial import Symptom
from .raw_client import WITH_TASKS, RawClient, Sent
from .trial import ServerTrial

_FINAL = ("completed", "failed", "cancelled")
_INVALID_PARAMS = -32602


def task_id_in(sent: Sent) -> str | None:
    result = sent.result or {}
    is_task = result.get("resultType") == "task" and isinstance(result.get("taskId"), str)
    return result["taskId"] if is_task else None


async def ask(run: ServerTrial, client: RawClient, method: str, params: Json) -> Sent:
    """Send a request as a client that takes tasks, and wait for its answer."""
    sent = await client.request(method, params | {"_meta": WITH_TASKS})
    run.expect_answer(client, sent)
    await run.trial.settle()
    return sent


async def start_task(run: ServerTrial, client: RawClient, choice: int) -> bool:
    tools = run.task_calls
    if not (tools and client.is_stateless and client.sound):
        return False
    tool = tools[choice % len(tools)]
    sent = await client.request("tools/call", tool.params | {"_meta": WITH_TASKS}, tool.duration)
    seconds = run.trial.timeout + run.backlog()
    await run.trial.until_overdue(lambda: sent.is_over or client.trouble, seconds)
    if (task_id := task_id_in(sent)) is None:  # the server decides anew each time
        run.expect_answer(client, sent)
        return False
    run.tasks[task_id] = None
    run.trial.recording.name_task(task_id, f"{sent.name}.result['taskId']")
    await _poll(run, client, task_id, is_new=True)
    return True


async def poll_task(run: ServerTrial, client: RawClient, choice: int) -> bool:
    if (task_id := await _some_task(run, client, choice)) is not None:
        await _poll(run, client, task_id)
    return task_id is not None


async def cancel_task(run: ServerTrial, client: RawClient, choice: int) -> bool:
    if (task_id := await _some_task(run, client, choice)) is not None:
        await ask(run, client, "tasks/cancel", {"taskId": task_id})
        await _poll(run, client, task_id)
    return task_id is not None


async def _some_task(run: ServerTrial, client: RawClient, choice: int) -> str | None:
    """Return the newest task, or with ``choice`` the oldest; start one if there is none."""
    if not client.sound or not (run.tasks or await start_task(run, client, 0)):
        return None
    return list(run.tasks)[0 if choice else -1]


async def _poll(run: ServerTrial, client: RawClient, task_id: str, *, is_new: bool = False) -> None:
    sent = await ask(run, client, "tasks/get", {"taskId": task_id})
    wrong = []
    if sent.result is None:
        # An older task may have expired. A new one must be there.
        is_unknown = (
            getattr(sent.response and sent.response.outcome, "code", None) == _INVALID_PARAMS
        )
        if is_new and (is_unknown or sent.status in (400, 404)):
            wrong = [
                Symptom(f"{sent} got {sent.fate} for a task just announced", "unknown", sent.name)
            ]
    elif (final := run.tasks[task_id]) is None:
        status = sent.result.get("status")
        run.tasks[task_id] = status if status in _FINAL else None
    elif sent.result.get("status") not in (final, "failed"):  # it may fail once it has expired
        text = f"a task that was {final} is now {sent.result.get('status')}"
        wrong = [Symptom(text, "status-changed", sent.name, expected=final)]
    run.trial.check("task-kept", wrong)


async def end_tasks(run: ServerTrial) -> None:
    """Read each task once more after its work is over, and cancel those that still run."""
    if not run.tasks or (run.is_stdio and not (run.present and run.present.sound)):
        return
    client = run.present if run.present and run.present.sound else await run.connect()
    for task_id, final in run.tasks.items():
        if final is None:
            await ask(run, client, "tasks/cancel", {"taskId": task_id})
            await _poll(run, client, task_id)
    longest = max(call.duration or 0 for call in run.task_calls)
    await run.trial.pass_time(1.2 * longest)
    for task_id in run.tasks:
        await _poll(run, client, task_id)
