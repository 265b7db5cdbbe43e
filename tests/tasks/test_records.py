"""The stored form of a task."""

import json
from pathlib import Path

import pytest

from mcp_trio import RemoteError, open_client
from mcp_trio._extensions.tasks.record import Record
from mcp_trio._store.base import Receiver
from mcp_trio._store.memory import MemoryStore

from .jobs import Jobs

SAMPLES = Path(__file__).with_name("records-v1.jsonl").read_bytes().splitlines()


async def status_of(stored, task_id):
    store = MemoryStore()
    async with store._connect("jobs", Receiver(lambda _: None, lambda: None)) as connection:
        await connection.swap(f"task:{task_id}", None, stored, 60)
    async with open_client(Jobs(store=store).server) as client:
        return await client.task(task_id).status()


async def test_records_of_version_1_are_read():
    working, asking, completed, failed, cancelled = [
        await status_of(sample, json.loads(sample)["id"]) for sample in SAMPLES
    ]
    assert (working.status, working.status_message) == ("working", "holding")
    assert (asking.status, list(asking.input_requests)) == ("input_required", ["b"])
    assert completed.result["content"] == [{"type": "text", "text": "x"}]
    assert (failed.status, failed.error["code"]) == ("failed", -32021)
    assert (cancelled.status, cancelled.ttl_ms) == ("cancelled", 86_400_000)


def test_what_is_written_today_is_version_1():
    assert [Record.decode(sample).encode() for sample in SAMPLES] == SAMPLES


@pytest.mark.parametrize(
    ("stored", "words"),
    [(b'{"version":2}', "has version 2"), (b'{"version":1}', "is damaged"), (b"[", "is damaged")],
)
async def test_any_other_record_is_refused_by_name(stored, words):
    with pytest.raises(RemoteError, match=words):
        await status_of(stored, "a" * 40)
