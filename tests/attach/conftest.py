import pytest

from tests.sglang.conftest import counters, native, use  # noqa: F401

from .copies import Copy


@pytest.fixture(scope="session")
def _shared_copy(tmp_path_factory):
    """It has 15,000 files, which some file systems take most of a minute to delete."""
    return Copy(tmp_path_factory.mktemp("copy"))


@pytest.fixture
def copy(_shared_copy):
    yield _shared_copy
    _shared_copy.undo_writes()
