"""Datetimes as web frameworks and data libraries make them."""

import datetime
from typing import Any

import dateutil.parser
import dateutil.tz
import pydantic
import pytest
import pytz

from tests.forged import frame, instance
from tokenwire import Codec, DecodeError

NAIVE = datetime.datetime(2026, 7, 2, 3, 4, 5)
parse = pydantic.TypeAdapter(datetime.datetime).validate_python


@pytest.mark.parametrize(
    "sent",
    [
        parse("2026-01-02T03:04:05+02:00"),
        parse("2026-01-02T03:04:05Z"),
        pydantic.TypeAdapter(datetime.time).validate_python("03:04:05-09:30"),
        dateutil.parser.parse("2026-01-02T03:04:05+02:00"),
        NAIVE.replace(tzinfo=dateutil.tz.tzutc()),
        NAIVE.replace(tzinfo=dateutil.tz.tzlocal()),
        NAIVE.replace(tzinfo=dateutil.tz.gettz("Europe/Paris")),
        pytz.UTC.localize(NAIVE),
        pytz.FixedOffset(-90).localize(NAIVE),
        pytz.timezone("Europe/Paris").localize(NAIVE),
        pytz.timezone("Etc/GMT+1").localize(NAIVE),
    ],
    ids=lambda value: type(value.tzinfo).__name__,
)
def test_a_time_keeps_its_zone(sent):
    got = Codec(type(sent)).decode(Codec(type(sent)).encode(sent))
    assert (type(got.tzinfo), repr(got)) == (type(sent.tzinfo), repr(sent))
    assert got.isoformat() == sent.isoformat()


@pytest.mark.parametrize(
    ("name", "wrap"), [("dateutil.tz.tzfile", str), ("pytz.tzinfo.BaseTzInfo", lambda key: [key])]
)
@pytest.mark.parametrize("key", ["/usr/share/zoneinfo/UTC", "../zoneinfo/UTC"])
def test_a_zone_is_never_a_path(name, wrap, key):
    with pytest.raises(DecodeError):
        Codec(Any).decode(frame(instance(name, wrap(key))))
