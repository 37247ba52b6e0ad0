import pytest

from tests.sglang.conftest import counters, native, use  # noqa: F401

from .copies import Copy


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)
