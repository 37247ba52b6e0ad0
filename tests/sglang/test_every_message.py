"""Every message class of the installed SGLang, found by introspection."""

import os
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sglang.srt.managers import io_struct

import tokenwire.sglang
from tests.sglang.messages import MESSAGE_CLASSES, by_pickle, by_sglang, strategy
from tests.values import assert_same

every_class = pytest.mark.parametrize("cls", MESSAGE_CLASSES, ids=lambda cls: cls.__name__)


@pytest.fixture(scope="class")
def mode(request):
    with mock.patch.dict(os.environ, SGLANG_USE_PICKLE_IPC="0", TOKENWIRE=request.cls.MODE):
        tokenwire.sglang.install()
        yield
    tokenwire.sglang.install()


def test_introspection_finds_the_messages():
    assert len(MESSAGE_CLASSES) > 80
    assert {io_struct.TokenizedGenerateReqInput, io_struct.BatchStrOutput} < set(MESSAGE_CLASSES)


@pytest.mark.usefixtures("mode")
class TestNative:
    MODE = "native"

    @every_class
    @settings(max_examples=12)
    @given(data=st.data())
    def test_a_message_arrives_as_pickle_delivers_it(self, cls, data):
        message = data.draw(strategy(cls, for_stock=False))
        assert_same(by_sglang(message), by_pickle(message))


@pytest.mark.usefixtures("mode")
class TestCompat:
    MODE = "compat"

    @every_class
    @settings(max_examples=12)
    @given(data=st.data())
    def test_the_bytes_are_stock_and_are_read_as_stock_reads_them(self, cls, data):
        message = data.draw(strategy(cls, for_stock=True))
        frame = io_struct._msgpack_encoder.encode(message)
        assert io_struct.msgpack_encode(message) == frame
        assert_same(
            io_struct.msgpack_decode(frame), opened(io_struct._msgpack_decoder.decode(frame))
        )


def opened(message):
    for name in message.__struct_fields__:
        setattr(message, name, io_struct.unwrap_from_pickle(getattr(message, name)))
    for request in getattr(message, "batch", ()):
        opened(request)
    return message
