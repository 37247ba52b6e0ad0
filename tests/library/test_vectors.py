"""Frames that real SGLang servers sent."""

import pytest

from .tokenwire_c import MSGPACK, NATIVE, PICKLE, ROOT, Schema, read_frames

FIXTURES = sorted((ROOT / "tests/fixtures").glob("*.frames"))
CAPTURES = sorted((ROOT.parent / "shared/vectors/sglang").glob("*.frames"))
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared/vectors is not there"))


@pytest.fixture(
    params=[*FIXTURES, *(CAPTURES or [ABSENT])],
    ids=lambda path: path and f"{path.parent.name}/{path.stem}",
)
def capture(request):
    release, transport, _ = request.param.stem.split("-")
    frames = list(read_frames(request.param))
    assert frames
    return Schema(release), {"pickle": PICKLE, "msgpack": MSGPACK}[transport], frames


def as_stock(value):
    """Where nothing is declared, stock msgpack has a list for a tuple, and no numpy scalars."""
    if isinstance(value, list):
        return [as_stock(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$tuple" in value or value.get("$class", "").startswith("numpy."):
        return as_stock(value.get("$tuple", value.get("$state")))
    return {key: as_stock(item) for key, item in value.items()}


@pytest.mark.parametrize("target", [PICKLE, MSGPACK, NATIVE], ids=["pickle", "msgpack", "native"])
def test_a_frame_has_the_same_values_in_every_format(capture, target):
    schema, _, frames = capture
    kept = as_stock if target == MSGPACK else lambda value: value
    for frame in frames:
        message = schema.decode(frame)
        assert kept(schema.decode(message.encode(target)).json()) == kept(message.json())


def test_a_frame_survives_json(capture):
    schema, _, frames = capture
    for frame in frames:
        printed = schema.decode(frame).json()
        assert schema.from_json(printed).json() == printed


def test_a_stock_frame_is_encoded_again_byte_for_byte(capture):
    schema, transport, frames = capture
    for frame in frames:
        stock = frame if transport == MSGPACK else schema.decode(frame).encode(MSGPACK)
        assert schema.decode(stock).encode(MSGPACK) == stock
