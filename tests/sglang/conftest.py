"""These tests run the plugin in this process, on the installed SGLang's own functions."""

import os
from unittest import mock

import pytest

import tokenwire.sglang

MODES = {
    "pickle": {"SGLANG_USE_PICKLE_IPC": "1"},
    "native": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "native"},
    "compat": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "compat"},
    "off": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "off"},
}


@pytest.fixture
def use():
    """Switch to a mode, with any further settings, until the next switch or the test's end."""

    def use(mode, **settings):
        os.environ.update(MODES[mode], **settings)
        assert tokenwire.sglang.install() == mode

    with mock.patch.dict(os.environ):
        yield use
        use("pickle")  # so that the next test starts with a transport of its own
    tokenwire.sglang.install()


@pytest.fixture
def native(use):
    use("native")


@pytest.fixture
def counters(use):
    """Native mode, and a function that reads this process's counters."""
    from tokenwire import _stats

    use("pickle")
    use("native")
    return _stats.own


@pytest.fixture
def way_back(connect):
    """Make this process one that relays, and return the tokenizer's socket, where notices go."""
    from sglang.srt.managers import io_struct

    def way_back():
        _, tokenizer = connect()
        failures = io_struct._tokenwire.failures
        failures.relays, failures.endpoint = True, tokenizer.last_endpoint.decode()
        return tokenizer

    return way_back
