"""Values print as people write them, and come back as they were."""

import contextlib
import json
import math
import pickle
import random
import runpy
import struct
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from unittest import mock
from uuid import UUID, SafeUUID
from zoneinfo import ZoneInfo

import msgspec
import pytest

import tokenwire

from .support import SCHEMA, decode, encode, join, lines, run, split

ANYTHING = tokenwire.Codec([Any])
UTC = timezone.utc
ID = "01234567-89ab-cdef-0123-456789abcdef"


class Event(tokenwire.Message, kw_only=True):
    at: datetime | None = None
    due: datetime | date | None = None
    clock: time | None = None
    lasts: timedelta | None = None
    ids: list[UUID] | None = None
    price: Decimal | None = None
    label: str | UUID = ""
    extra: Any = None


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """The option that names Event's schema."""
    path = tmp_path_factory.mktemp("schema") / "events.json"
    export = ["tokenwire", "export", f"{__name__}:Event", "-o", str(path)]
    with mock.patch.object(sys, "argv", export), contextlib.suppress(SystemExit):
        runpy.run_module("tokenwire", run_name="__main__")
    return f"--schema={path}"


def as_list(values):
    return {"$type": "list", "$value": values}


def test_a_float_has_the_fewest_digits_that_give_it_back():
    rng = random.Random(1)
    floats = [0.7, 0.1 + 0.2, 1e23, 5e-324, -0.0, 100.0, sys.float_info.max]
    floats += [2.0**power for power in range(-1074, 1024)]
    floats += [round(rng.uniform(-1000, 1000), rng.randrange(14)) for _ in range(2000)]
    floats += filter(math.isfinite, struct.unpack("5000d", rng.randbytes(40_000)))
    text = run("decode", *SCHEMA, stdin=join(pickle.dumps(floats))).stdout
    assert text.startswith(b'{"$type":"list","$value":[0.7,0.30000000000000004,')
    assert repr(json.loads(text)["$value"]) == repr(floats)
    assert json.loads(text, parse_float=Decimal)["$value"] == [Decimal(repr(x)) for x in floats]


def test_text_that_looks_like_a_float_is_left_alone():
    long = "0.69999999999999996"
    values = [long, '"', long, f'"{long}"', "\\", 0.7, {long: long}, 10**18]
    assert decode(*SCHEMA, stdin=join(pickle.dumps(values))) == [as_list(values)]


SPELLINGS = [
    (datetime(2026, 1, 2, 3, 4, 5), {"$datetime": "2026-01-02T03:04:05"}),
    (datetime(1, 1, 1, 0, 0, 0, 6, UTC), {"$datetime": "0001-01-01T00:00:00.000006Z"}),
    (
        datetime(2024, 2, 29, tzinfo=timezone(-timedelta(hours=3, minutes=30, seconds=1), "odd")),
        {"$datetime": "2024-02-29T00:00:00-03:30:01", "zone": "odd"},
    ),
    (
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        {"$datetime": "2026-10-25T02:30:00", "zone": "Europe/Paris", "fold": True},
    ),
    (date.max, {"$date": "9999-12-31"}),
    (time(23, 59, 59, 999999), {"$time": "23:59:59.999999"}),
    (
        time(1, fold=1, tzinfo=timezone(timedelta(hours=2))),
        {"$time": "01:00:00+02:00", "fold": True},
    ),
    (timedelta(), {"$timedelta": "PT0S"}),
    (timedelta(microseconds=-1), {"$timedelta": "-PT0.000001S"}),
    (timedelta.max, {"$timedelta": "P999999999DT23H59M59.999999S"}),
    (timedelta.min, {"$timedelta": "-P999999999DT0S"}),
    (UUID(ID), {"$uuid": ID}),
    (UUID(int=7), {"$uuid": "00000000-0000-0000-0000-000000000007"}),
    (UUID(int=2**128 - 1), {"$uuid": "ffffffff-ffff-ffff-ffff-ffffffffffff"}),
    (UUID(ID, is_safe=SafeUUID.unsafe), {"$uuid": ID, "is_safe": -1}),
    (Decimal("-1.10"), {"$decimal": "-1.10"}),
    (Decimal("1E+400"), {"$decimal": "1E+400"}),
    (Decimal("sNaN7"), {"$decimal": "sNaN7"}),
]


@pytest.mark.parametrize(("value", "spelling"), SPELLINGS, ids=[str(v) for v, _ in SPELLINGS])
def test_a_value_prints_as_text_and_python_reads_it_back(value, spelling):
    assert decode(*SCHEMA, stdin=join(ANYTHING.encode([value]))) == [as_list([spelling])]
    assert repr(ANYTHING.decode(*encode(as_list([spelling]), transport="native"))) == repr([value])
    assert repr(pickle.loads(*encode(as_list([spelling]), transport="pickle"))) == repr([value])


def test_a_whole_frame_may_be_such_a_value():
    (printed,) = decode(*SCHEMA, stdin=join(pickle.dumps(date(2026, 1, 2))))
    assert printed == {"$type": "datetime.date", "$value": {"$date": "2026-01-02"}}
    assert pickle.loads(*encode(printed, transport="pickle")) == date(2026, 1, 2)


def test_what_no_text_stands_for_is_kept_as_its_state():
    value = [time(tzinfo=timezone(timedelta(microseconds=1)))]
    (printed,) = decode(*SCHEMA, stdin=join(pickle.dumps(value)))
    assert printed["$value"][0]["$class"] == "datetime.time"
    assert repr(pickle.loads(*encode(printed, transport="pickle"))) == repr(value)


@pytest.mark.parametrize("transport", ["native", "pickle"])
def test_states_and_long_floats_are_read_too(transport):
    states = b"""{"$type": "list", "$value": [0.69999999999999996,
        {"$class":"datetime.datetime","$state":{"call":[{"$bytes":"B+oBAgMEBQAABg=="}]}},
        {"$class":"datetime.timedelta","$state":{"call":[1,2,3]}},
        {"$class":"uuid.UUID","$state":{"int":7}},
        {"$class":"decimal.Decimal","$state":{"call":["1.10"]}}]}"""
    (frame,) = split(run("encode", *SCHEMA, "--transport", transport, stdin=states).stdout)
    assert repr(ANYTHING.decode(frame) if transport == "native" else pickle.loads(frame)) == repr(
        [0.7, datetime(2026, 1, 2, 3, 4, 5, 6), timedelta(1, 2, 3), UUID(int=7), Decimal("1.10")]
    )


def through_python(events, transport, **fields):
    done = run("encode", events, "--transport", transport, stdin=lines({"$type": "Event"} | fields))
    return tokenwire.Codec([Event]).decode(*split(done.stdout))


def test_a_declared_class_is_a_plain_string(events):
    event = Event(
        at=datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
        due=date(2026, 1, 2),
        clock=time(3, 4, 5),
        lasts=timedelta(minutes=90),
        ids=[UUID(ID)],
        price=Decimal("0.10"),
        label=UUID(ID),
    )
    (printed,) = decode(events, stdin=join(tokenwire.Codec([Event]).encode(event)))
    assert printed == {
        "$type": "Event",
        "at": "2026-01-02T03:04:05Z",
        "due": "2026-01-02",
        "clock": "03:04:05",
        "lasts": "PT1H30M0S",
        "ids": [ID],
        "price": "0.10",
        "label": {"$uuid": ID},
        "extra": None,
    }
    assert repr(through_python(events, "native", **printed)) == repr(event)
    assert through_python(events, "native", label=ID).label == ID


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("at", "2026-01-02 03:04", datetime(2026, 1, 2, 3, 4)),
        ("at", "2026-01-02t03:04:05.5z", datetime(2026, 1, 2, 3, 4, 5, 500_000, UTC)),
        ("at", "2026-01-02T03:04:05.000006000+0000", datetime(2026, 1, 2, 3, 4, 5, 6, UTC)),
        ("lasts", "P1Y2W", timedelta(379)),
        ("lasts", "PT86401.5S", timedelta(1, 1.5)),
        ("ids", [ID.upper(), ID.replace("-", "")], [UUID(ID)] * 2),
    ],
)
def test_other_spellings_are_read(events, field, text, value):
    assert repr(getattr(through_python(events, "native", **{field: text}), field)) == repr(value)


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("at", "01/02/2026"),
        ("at", "2026-02-29T00:00:00"),
        ("at", "2026-01-02T24:00:00"),
        ("at", "2026-01-02T03:04:05.0000001"),
        ("at", "2026-01-02T03:04:05+24:00"),
        ("at", "2026-01-02T03:04:05\0"),
        ("lasts", "P1M"),
        ("lasts", "PT"),
        ("lasts", "P1000000000D"),
        ("lasts", f"PT{10**30}S"),
        ("price", "1,10"),
        ("extra", {"$uuid": ID[:-1]}),
        ("extra", {"$date": 5}),
        ("extra", {"$datetime": "2026-01-02T03:04:05", "timezone": "Europe/Paris"}),
    ],
)
def test_bad_text_is_refused_with_its_field_and_an_example(events, field, text):
    done = run("encode", events, stdin=lines({"$type": "Event", field: text}), status=1)
    assert f"Event.{field}: expected a " in done.stderr
    assert "such as" in done.stderr


@pytest.mark.parametrize("field", ["at", "extra"])
@pytest.mark.parametrize(
    "text", ["2026-01-02T03:04:05", "2026-01-02T03:04:05.000006", "1901-01-02T03:04:05.000006"]
)
def test_a_msgpack_timestamp_prints_as_text_and_is_written_again(events, field, text):
    event = Event(**{field: datetime.fromisoformat(text).replace(tzinfo=UTC)})
    stock = msgspec.msgpack.encode(event)
    (printed,) = decode(events, stdin=join(stock))
    assert printed[field] == (f"{text}Z" if field == "at" else {"$datetime": f"{text}Z"})
    assert split(run("encode", events, "--transport=msgpack", stdin=lines(printed)).stdout) == [
        stock
    ]
    assert through_python(events, "native", **printed) == event


@pytest.mark.parametrize("nanoseconds", [499, 500, 1500, 999_999_999])
def test_a_timestamp_is_rounded_as_msgspec_rounds_it(events, nanoseconds):
    stamp = msgspec.msgpack.Ext(-1, struct.pack(">Iq", nanoseconds, -5))
    (printed,) = decode(events, stdin=join(msgspec.msgpack.encode(Event(extra=stamp))))
    expected = msgspec.msgpack.decode(msgspec.msgpack.encode(stamp))
    assert through_python(events, "native", **printed).extra == expected
