import json
import math
import pickle

import pytest

from .support import SCHEMA, STOCK, abort, decode, encode, every_capture, join, lines, run, split

ODD = {
    "floats": [math.nan, math.inf, -math.inf, -0.0, 0.1],
    "integers": [2**127 + 1, -(2**127), 2**64 - 1],
    "bytes": b"\0\xff",
    "tuple": (1, (2, "three")),
    "keys": {1: "a", (2, 3): "b", None: "c", "$type": "d"},
    "text": "\0\ud800",
}


def through_json(data, release, transport):
    text = run("decode", "--schema", release, stdin=data).stdout
    return run("encode", "--schema", release, "--transport", transport, stdin=text).stdout


@every_capture
def test_a_capture_has_the_same_values_after_json(capture):
    release, transport, _ = capture.stem.split("-")
    original = decode("--schema", release, capture)
    for target in (transport, "native"):
        again = through_json(capture.read_bytes(), release, target)
        assert decode("--schema", release, stdin=again) == original


def test_values_that_json_lacks_survive():
    native = through_json(join(pickle.dumps(ODD)), "0.5.18", "native")
    assert decode(*SCHEMA, stdin=native)[0]["$type"] == "dict"
    (frame,) = split(through_json(native, "0.5.18", "pickle"))
    assert repr(pickle.loads(frame)) == repr(ODD)


def test_an_unknown_class_survives():
    stranger = {"$type": "app.Stranger", "$state": {"size": 3}}
    assert decode(*SCHEMA, stdin=join(*encode(stranger, transport="native"))) == [stranger]


def reordered(message):
    return dict(reversed(message.items()))


@pytest.mark.parametrize(
    "save",
    [
        lambda messages: lines(*messages).replace(b"\n", b"\r\n"),
        lambda messages: b"".join(b"\xef\xbb\xbf" + lines(m) for m in messages),
        lambda messages: b"\n\n" + lines(*messages).replace(b"\n", b"\n \n"),
        lambda messages: "".join(json.dumps(m, indent=2) for m in messages).encode(),
        lambda messages: lines(*map(reordered, messages)),
        lambda messages: json.dumps(messages).encode(),
        lambda messages: lines(*(m | {"$meta": {"index": 0}} for m in messages)),
    ],
    ids=["crlf", "marks", "blank-lines", "pretty", "reordered", "array", "meta"],
)
def test_json_as_people_save_it_gives_the_same_frames(save):
    messages = decode(*SCHEMA, STOCK)
    done = run("encode", *SCHEMA, "--transport=msgpack", stdin=save(messages))
    assert split(done.stdout) == encode(*messages)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (b'\r\n{\r\n"$type": "AbortReq",\r\n"rid" 5}', "line 5: "),
        (b'{"$type": "AbortReq", "rid": "a", "rid": "b"}', "line 2: duplicate object key"),
        (b'{"$type": "AbortReq"', "line 2: "),
        (b'{"rid": "a"}', 'line 2: a message must be an object with a "$type"'),
        (b'{"$type": "Abort"}', 'line 2: schema 0.5.18 has no type "Abort"'),
        (b'{"$type": "AbortReq", "rid": 5}', "line 2: AbortReq.rid: expected str | None"),
        (b'{"$type": "", "$value": {"$bytes": "", "size": 0}}', "a key beside it"),
        (
            b'{"$type": "", "$value": {"$tensor": "int8", "shape": [0], "data": "", "dev": 0}}',
            "a key beside it",
        ),
        (b"hello", "line 2: expected a JSON object"),
        ("{}".encode("utf-16"), "line 2: this is UTF-16"),
    ],
)
def test_bad_json_is_refused_with_its_line(text, error):
    done = run("encode", *SCHEMA, stdin=lines(abort("good")) + text, status=1)
    assert error in done.stderr
    assert len(split(done.stdout)) == 1


def test_a_misspelt_field_is_named_with_the_nearest_and_the_rest_are_encoded():
    request = decode(*SCHEMA, "--type", "TokenizedGenerateReqInput", STOCK)[0]
    request["sampling_params"]["temprature"] = 0.5
    done = run("encode", *SCHEMA, stdin=lines(request, abort("a")), status=1)
    assert "line 1: TokenizedGenerateReqInput.sampling_params.temprature:" in done.stderr
    assert "the nearest is temperature" in done.stderr
    assert decode(*SCHEMA, stdin=done.stdout)[0]["rid"] == "a"


def test_the_transport_is_by_default_the_one_that_sglang_would_read(monkeypatch):
    def encoded():
        return split(run("encode", *SCHEMA, stdin=lines(abort("a"))).stdout)

    assert encoded() == encode(abort("a"), transport="pickle")
    monkeypatch.setenv("SGLANG_USE_PICKLE_IPC", "0")
    assert encoded() == encode(abort("a"), transport="msgpack")


@pytest.mark.parametrize(
    "value",
    [
        {"$class": "posix.getpid", "$state": {"call": []}},
        {"$class": "posix.getpid", "$state": {"new": []}},
        {"$class": "posix.system", "$state": "true"},
        {"$class": "builtins.type", "$state": "posix.getpid"},
        {
            "$class": "collections.defaultdict",
            "$state": {"call": [{"$class": "builtins.type", "$state": "posix.getpid"}]},
        },
    ],
    ids=["call", "new", "scalar", "name", "argument"],
)
@pytest.mark.parametrize("transport", ["pickle", "msgpack"])
def test_text_never_becomes_a_pickle_that_names_a_function(value, transport):
    text = lines({"$type": "list", "$value": [value]})
    done = run("encode", *SCHEMA, "--transport", transport, stdin=text, status=1)
    assert "posix." in done.stderr
    assert done.stdout == b""
