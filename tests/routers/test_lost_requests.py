"""What a frame names is found however damaged the rest is."""

import pickle
import random
from typing import Any

import msgspec
import pytest

import tokenwire
from tokenwire._core import requests_in


class Single(msgspec.Struct, tag=True, kw_only=True, array_like=True):
    rid: str | None = None
    http_worker_ipc: str | None = None


class TokenizedGenerateReqInput(Single, kw_only=True):
    text: Any = None


class BatchTokenizedGenerateReqInput(msgspec.Struct, tag=True, kw_only=True, array_like=True):
    rids: Any = None
    http_worker_ipcs: Any = None
    batch: list[TokenizedGenerateReqInput]


class Rows(msgspec.Struct, tag=True, kw_only=True, array_like=True):
    rids: Any = None
    http_worker_ipcs: Any = None
    rest: Any = None


native = tokenwire.Codec([Single, TokenizedGenerateReqInput, BatchTokenizedGenerateReqInput, Rows])
MSGPACK = [native.encode, msgspec.msgpack.encode]
every_kind = pytest.mark.parametrize("encode", [*MSGPACK, pickle.dumps])
PAIRS = [(f"request-{i}", f"ipc://w{i % 3}" if i % 4 else None) for i in range(20)]


def batch(text="PROMPT"):
    items = [TokenizedGenerateReqInput(rid=r, http_worker_ipc=w, text=text) for r, w in PAIRS]
    return BatchTokenizedGenerateReqInput(batch=items)


def rows():
    rids, routes = map(list, zip(*PAIRS, strict=True))
    return Rows(rids=rids, http_worker_ipcs=routes, rest=[rids, routes, "x" * 100])


@every_kind
def test_whole_frames(encode):
    assert requests_in(encode(Single(http_worker_ipc="w"))) == ("Single", [("", "w")])
    assert requests_in(encode(rows())) == ("Rows", PAIRS)
    assert requests_in(encode(batch())) == ("BatchTokenizedGenerateReqInput", PAIRS)


@every_kind
def test_frames_that_are_cut(encode):
    assert requests_in(encode(rows())[:-60]) == ("Rows", PAIRS)
    request = TokenizedGenerateReqInput(rid="a", text="x" * 100)
    assert requests_in(encode(request)[:-60])[1] == [("a", None)]
    assert requests_in(encode(batch("x" * 100))[:-3])[1][:19] == PAIRS[:19]


@pytest.mark.parametrize("encode", MSGPACK)
@pytest.mark.parametrize("head", [b"\xc1", b"\xdb", b"\xbf", b"\x9f"])
def test_requests_behind_the_damage(encode, head):
    assert requests_in(encode(batch()).replace(b"\xa6PROMPT", head + b"PROMPT", 1))[1] == PAIRS


@pytest.mark.parametrize("encode", MSGPACK)
def test_rids_behind_a_damaged_one(encode):
    frame = encode(rows()).replace(b"\xa9request-3", b"\xc1request-3", 1)
    assert requests_in(frame)[1] == [(rid, None) for rid, _ in PAIRS if rid != "request-3"]


def test_a_prompt_cannot_name_another_request():
    frame = native.encode(batch(b"\xb9TokenizedGenerateReqInput\xa5other\xc0"))
    assert requests_in(frame)[1] == PAIRS


def test_lone_surrogates_are_kept():
    assert requests_in(native.encode(Single(rid="a\ud800")))[1] == [("a\ud800", None)]


@pytest.mark.parametrize("junk", [b"", b"\xc1", b"junk", b"\x80\x05", b"\x92\x01\x02"])
def test_junk_names_nothing(junk):
    assert requests_in(junk) == (None, [])


@every_kind
def test_any_damage_is_survived(encode):
    chance = random.Random(1)
    for message in (batch(), rows()):
        for _ in range(2000):
            frame = bytearray(encode(message))
            frame[chance.randrange(len(frame))] = chance.randrange(256)
            assert len(requests_in(frame)[1]) <= len(frame)
