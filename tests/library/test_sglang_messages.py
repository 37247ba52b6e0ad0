"""The installed SGLang's own classes and codecs against the C library."""

import importlib.metadata
import json
import pickle
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sglang.srt.managers import io_struct

from tests.release import STOCK_PICKLES_MEDIA
from tests.sglang.conftest import use  # noqa: F401
from tests.sglang.messages import MESSAGE_CLASSES, batch, by_pickle, request, strategy
from tests.sglang.test_multimodal import inputs, mm_utils
from tests.values import assert_same
from tokenwire._codec import _export
from tokenwire._names import import_class
from tokenwire.sglang._messages._catalog import NAMES

from .tokenwire_c import MSGPACK, NATIVE, PICKLE, ROOT, Schema

RELEASE = importlib.metadata.version("sglang")

schema = Schema(RELEASE)
few_examples = settings(max_examples=6, phases=[Phase.generate])  # shrinking a batch takes minutes
every_class = pytest.mark.parametrize("cls", MESSAGE_CLASSES, ids=lambda cls: cls.__name__)


def unwrapped(value):
    """A stock message as pickle mode has it."""
    if isinstance(value, io_struct.PickleWrapper):
        return pickle.loads(value.data)
    if isinstance(value, io_struct.BaseReq | io_struct.BaseBatchReq):
        fields = {name: unwrapped(getattr(value, name)) for name in value.__struct_fields__}
        if "batch" in fields:
            fields["batch"] = [unwrapped(item) for item in fields["batch"]]
        return msgspec.structs.replace(value, **fields)
    return value


def test_the_built_in_schema_is_not_stale():
    """If it is, run `make schemas`. Loading it also checks C's fingerprints against Python's."""
    # In a process of its own, since other tests define messages.
    exported = subprocess.check_output([sys.executable, "-m", "tokenwire", "export"], text=True)

    assert exported.splitlines() == (ROOT / f"schemas/{RELEASE}.json").read_text().splitlines()


@every_class
@few_examples
@given(data=st.data())
def test_each_side_reads_what_the_other_writes_in_both_stock_transports(cls, data):
    sent = data.draw(strategy(cls, for_stock=True))
    stock = io_struct._msgpack_encoder.encode(sent)
    expected = unwrapped(io_struct._msgpack_decoder.decode(stock))
    from_stock, from_pickle = schema.decode(stock), schema.decode(pickle.dumps(expected, 5))

    assert from_stock.encode(MSGPACK) == stock
    assert_same(pickle.loads(from_stock.encode(PICKLE)), expected)
    assert_same(pickle.loads(from_pickle.encode(PICKLE)), expected)
    assert_same(unwrapped(io_struct._msgpack_decoder.decode(from_pickle.encode(MSGPACK))), expected)


@every_class
def test_each_side_reads_the_native_frames_of_the_other(use, cls):  # noqa: F811
    use("native")

    @few_examples
    @given(strategy(cls, for_stock=False))
    def check(sent):
        decoded = schema.decode(io_struct.msgpack_encode(sent))
        assert_same(io_struct.msgpack_decode(decoded.encode(NATIVE)), by_pickle(sent))
        assert_same(pickle.loads(decoded.encode(PICKLE)), by_pickle(sent))

    check()


def as_sent(message, mode):
    if mode == "pickle":
        return pickle.dumps(message, 5)
    message = msgspec.structs.replace(message)
    message.wrap_pickle_fields()
    return io_struct.msgpack_encode(message)


MODES = pytest.mark.parametrize("mode", ["pickle", "off", "native"])


@MODES
def test_multimodal_inputs_and_time_stats_read_alike_however_they_came(use, mode):  # noqa: F811
    # Stock msgpack pickles a tuple, and the second time refers to the first.
    grid = (1, 2) if STOCK_PICKLES_MEDIA else [1, 2]
    features = torch.ones(2, 3).half(), np.arange(4)
    message = request(mm_inputs=inputs(*features, grid=grid))
    expected = schema.decode(pickle.dumps(message, 5)).json()
    use(mode)
    decoded = schema.decode(as_sent(message, mode))

    assert decoded.json() == expected
    assert expected["time_stats"]["$class"].endswith("APIServerReqTimeStats")
    assert_same(pickle.loads(decoded.encode(PICKLE)).mm_inputs, message.mm_inputs)

    use("off")
    arrived = io_struct.msgpack_decode(decoded.encode(MSGPACK))
    arrived.unwrap_pickle_fields()
    assert_same(arrived.mm_inputs, message.mm_inputs)


@MODES
def test_a_shared_memory_handle_reads_alike_however_it_came(use, mode):  # noqa: F811
    handle = mm_utils.ShmPointerMMData(torch.ones(2, 3))
    message = request(mm_inputs=inputs(handle))
    use(mode)
    try:
        decoded = schema.decode(as_sent(message, mode))
        assert decoded.json() == schema.decode(pickle.dumps(message, 5)).json()
    finally:
        feature = pickle.loads(decoded.encode(PICKLE)).mm_inputs.mm_items[0].feature
        assert torch.equal(feature.materialize(), torch.ones(2, 3))


@MODES
def test_customized_info_reads_alike_however_it_came(use, mode):  # noqa: F811
    use(mode)
    message = batch(2, customized_info=io_struct.wrap_as_pickle({"tag": [[(1, "a")], [2**70]]}))
    if hasattr(message, "time_stats"):
        message.time_stats = io_struct.wrap_as_pickle(message.time_stats)
    frame = pickle.dumps(message) if mode == "pickle" else io_struct.msgpack_encode(message)

    assert schema.decode(frame).json()["customized_info"] == {
        "tag": [[{"$tuple": [1, "a"]}], [{"$int": hex(2**70)}]]
    }


def test_the_schema_lists_each_class_as_it_is_really_pickled():
    listed = json.loads((ROOT / f"schemas/{RELEASE}.json").read_text())["classes"]
    names = [name for name in listed if name.partition(":")[2] in NAMES]

    assert len(names) > 15
    assert _export._classes(map(import_class, names)) == {name: listed[name] for name in names}
