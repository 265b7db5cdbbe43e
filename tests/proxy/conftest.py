import pytest

from .helpers import OLD, Upstream


@pytest.fixture
def revision():
    return OLD


@pytest.fixture
def upstream(revision, tmp_path):
    (record := tmp_path / "received").touch()
    return Upstream(revision, record)
