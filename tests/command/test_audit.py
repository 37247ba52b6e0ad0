import collections
import datetime
import decimal
import json
import os
import pickle
import uuid

import msgspec
import msgspec._utils
import pytest

from .support import (
    PICKLES,
    SCHEMA,
    SENT,
    STOCK,
    decode,
    encode,
    entry,
    every_capture,
    join,
    recording,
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


anywhere = pytest.mark.parametrize(
    "place",
    [lambda data: data, in_a_field, lambda data: msgspec.msgpack.encode(["PickleWrapper", data])],
    ids=["frame", "field", "wrapper"],
)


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
        "obstacles": [],
        "allow": [],
        "native": "yes",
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


@anywhere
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


V4 = b"\x80\x04"
GETPID = b"cposix\ngetpid\n"
STATS = b"csglang.srt.observability.req_time_stats\nAPIServerReqTimeStats\n"
STATS_NAME = "sglang.srt.observability.req_time_stats.APIServerReqTimeStats"
KEY = b"\x8c\x01k"


def storage(first):
    blob = b"".join(
        V4 + part + b"." for part in (first, b"N", b"N", b"(Nctorch\nByteStorage\ntQ", b"N")
    ) + bytes(8)
    return V4 + b"ctorch.storage\n_load_from_bytes\nC" + bytes([len(blob)]) + blob + b"\x85R."


WAYS_TO_RUN = {
    "NEWOBJ": (
        V4
        + b"cbuiltins\ntuple\ncbuiltins\nmap\ncbuiltins\nstr.upper\n]"
        + KEY
        + b"a\x86\x81\x85\x81.",
        ["builtins.map", "builtins.str.upper", "builtins.tuple"],
    ),
    "NEWOBJ_EX": (V4 + b"cbuiltins\nfilter\n)}\x92.", ["builtins.filter"]),
    "BUILD": (V4 + b"csubprocess\nPopen\n)\x81}b.", ["subprocess.Popen"]),
    "BUILD on a class": (V4 + b"ccollections\nOrderedDict\n}b.", ["(BUILD)"]),
    "OBJ": (V4 + b"(" + GETPID + b"o.", ["(OBJ)", "posix.getpid"]),
    "INST": (V4 + b"(iposix\ngetpid\n.", ["posix.getpid"]),
    "EXT1": (V4 + b"\x82\x01.", ["(EXT1)"]),
    "EXT2": (V4 + b"\x83..)R.", ["(EXT2)", "(REDUCE)"]),
    "EXT4": (V4 + b"\x84\x01\0\0\0.", ["(EXT4)"]),
    "persistent id": (V4 + KEY + b"Q.", ["(BINPERSID)"]),
    "protocol 0": (b"cos\nsystem\n(S'a.b'\ntR.", ["(REDUCE)", "os.system"]),
    "INST in protocol 0": (b"(S'true'\nios\nsystem\n.", ["os.system"]),
    "after an old opcode": (V4 + b"U\x01.20" + GETPID + b")R.", ["(REDUCE)", "posix.getpid"]),
    "computed name": (V4 + b"Vposix\nVgetpid\n\x93.", ["(STACK_GLOBAL)"]),
    "import": (V4 + b"cthis\ns\n0N.", ["this.s"]),
    "argument": (pickle.dumps(collections.defaultdict(os.getpid)), ["posix.getpid"]),
    "attribute": (V4 + STATS + b")\x81}" + KEY + GETPID + b"sb.", ["posix.getpid"]),
    "assignment": (V4 + b"cos\nenviron\n" + KEY + KEY + b"s.", ["os.environ"]),
    "listed class passed on": (
        V4 + b"ccollections\ndefaultdict\n" + STATS + b"\x94)\x810h\0\x85R.",
        [STATS_NAME],
    ),
    "listed class with arguments": (V4 + STATS + b"N\x85\x81.", [STATS_NAME]),
    "unlisted class": (V4 + b"csglang\nEngine\n)\x81.", ["sglang.Engine"]),
    "wrapper within": (
        V4 + b"csglang.srt.managers.io_struct\nPickleWrapper\n)\x81.",
        ["sglang.srt.managers.io_struct.PickleWrapper"],
    ),
    "loader passed on": (
        V4 + b"ctorch.storage\n_load_from_bytes\n\x85.",
        ["torch.storage._load_from_bytes"],
    ),
    "import in a storage": (storage(b"cthis\ns\n"), ["torch.storage._load_from_bytes"]),
    "file opened by a class": (
        V4 + b"cPIL.PngImagePlugin\nPngImageFile\n" + KEY + b"\x85R.",
        ["PIL.PngImagePlugin.PngImageFile"],
    ),
    "second pickle": (pickle.dumps(1) + V4 + GETPID + b")R.", ["posix.getpid"]),
}


@anywhere
@pytest.mark.parametrize(("data", "calls"), WAYS_TO_RUN.values(), ids=WAYS_TO_RUN)
def test_every_way_to_run_something_is_reported(place, data, calls):
    (row,) = report("audit", *SCHEMA, stdin=join(place(data)), status=4)["pickles"]
    assert sorted(row["calls"]) == calls


def test_plain_values_call_nothing():
    assert report("audit", *SCHEMA, stdin=join(storage(b"N")), status=3)["verdict"] == "pickles"
    values = [
        datetime.datetime.now(datetime.timezone.utc),
        decimal.Decimal(1),
        uuid.uuid4(),
        collections.defaultdict(list),
    ]
    assert (
        report("audit", *SCHEMA, stdin=join(pickle.dumps(values)), status=3)["verdict"] == "pickles"
    )


def test_only_the_user_can_vouch_for_a_class(tmp_path):
    types = {"posix.getpid": {"kind": "record", "module": "posix", "fields": []}}
    schema = json.dumps({"format": 1, "name": "0.5.18", "buffers": "ext", "types": types}).encode()
    stream = recording(entry(SENT, 1, V4 + GETPID + b")R."), schema=schema)
    assert report("audit", stdin=stream, status=4)["pickles"][0]["calls"] == ["posix.getpid"]

    (tmp_path / "schema.json").write_bytes(schema)
    (row,) = report("audit", "--schema", tmp_path / "schema.json", stdin=stream, status=3)[
        "pickles"
    ]
    assert row["classes"] == ["posix.getpid"]
