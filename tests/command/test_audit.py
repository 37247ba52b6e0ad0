import os
import pickle

import msgspec
import msgspec._utils
import pytest

from .support import (
    PICKLES,
    SCHEMA,
    STOCK,
    decode,
    encode,
    every_capture,
    join,
    report,
    run,
    split,
)


class Call:
    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


def in_a_field(data):
    request = next(
        fields
        for fields in map(msgspec.msgpack.decode, split(STOCK.read_bytes()))
        if fields[0] == "TokenizedGenerateReqInput"
    )
    wraps = [isinstance(field, list) and field[:1] == ["PickleWrapper"] for field in request]
    request[wraps.index(True)] = ["PickleWrapper", data]
    return msgspec.msgpack.encode(request)


def test_wrapped_fields_are_listed_with_classes_counts_and_bytes():
    data = pickle.dumps({1j})
    assert report("audit", *SCHEMA, stdin=join(in_a_field(data)) * 2, status=3) == {
        "pickles": [
            {
                "type": "TokenizedGenerateReqInput",
                "field": "time_stats",
                "count": 2,
                "bytes": 2 * len(data),
                "calls": [],
                "classes": ["builtins.complex"],
            }
        ],
        "frames": 2,
        "verdict": "pickles",
    }


def test_whole_pickles_are_listed_without_a_field():
    rows = report("audit", *SCHEMA, PICKLES, status=3)["pickles"]
    assert {row["field"] for row in rows} == {None}
    assert sum(row["bytes"] for row in rows) == sum(map(len, split(PICKLES.read_bytes())))


@every_capture
def test_sglangs_own_pickles_call_no_function(capture):
    release = capture.stem.split("-")[0]
    assert report("audit", "--schema", release, capture, status=3)["verdict"] == "pickles"


def test_native_traffic_is_clean():
    frames = encode(*decode(*SCHEMA, STOCK), transport="native")
    assert run("audit", *SCHEMA, stdin=join(*frames)).stdout.endswith(b"verdict: clean\n")


@pytest.mark.parametrize(
    "place",
    [lambda data: data, in_a_field, lambda data: msgspec.msgpack.encode(["PickleWrapper", data])],
    ids=["frame", "field", "wrapper"],
)
@pytest.mark.parametrize(
    "ending", [b".", b"0N.", b")R.", b""], ids=["kept", "discarded", "called", "cut"]
)
def test_a_call_is_flagged_and_not_made(place, ending, tmp_path):
    data = pickle.dumps(Call(os.mkdir, str(tmp_path / "made")), 3)[:-1] + ending
    (row,) = report("audit", *SCHEMA, stdin=join(place(data)), status=4)["pickles"]
    assert row["calls"][0] == "posix.mkdir"
    assert not (tmp_path / "made").exists()


def test_a_function_cannot_pass_for_a_struct():
    data = pickle.dumps(Call(msgspec._utils.rebuild, os.getcwd, {}))
    (row,) = report("audit", *SCHEMA, stdin=join(data), status=4)["pickles"]
    assert row["calls"] == ["posix.getcwd"]


def test_a_tensor_is_data_unless_its_storage_hides_a_call():
    torch = pytest.importorskip("torch")
    (row,) = report("audit", *SCHEMA, stdin=join(pickle.dumps(torch.ones(2))), status=3)["pickles"]
    assert "torch.Tensor" in row["classes"]

    hidden = Call(torch.storage._load_from_bytes, pickle.dumps(Call(os.getcwd)))
    assert (
        report("audit", *SCHEMA, stdin=join(pickle.dumps(hidden)), status=4)["verdict"] == "calls"
    )


def test_a_pickle_that_cannot_be_read_is_never_passed():
    done = run("audit", *SCHEMA, stdin=join(in_a_field(b"\x80\x05\xff")), status=1)
    assert "time_stats" in done.stderr
    assert done.stdout.endswith(b"verdict: incomplete\n")
