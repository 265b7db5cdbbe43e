import pytest


@pytest.fixture(autouse=True)
def _no_internal_error(caplog):
    yield
    assert [r.exc_text for r in caplog.get_records("call") if r.msg == "a task failed"] == []
