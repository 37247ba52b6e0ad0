"""Version 0.2.0 mostly sent the fields of a class that chooses its state. Its frames still open."""

import pickle

import pytest

from tests import own_states
from tests.command.support import split
from tests.compat import FIXTURES
from tests.own_states import contents


def stored():
    frames = iter(split((FIXTURES / "0.2.0/own_states.frames").read_bytes()))
    for name in own_states.STORED:
        codec, values = own_states.stored_values(getattr(own_states, name))
        for number, value in enumerate(values):
            yield pytest.param(codec, next(frames), value, id=f"{name}-{number}")
    assert next(frames, None) is None


def as_that_version_delivered(obj):
    """It took the state only of a class that is no record, or of an object with a `note`."""
    is_record = not isinstance(obj, tuple) and not hasattr(obj, "__attrs_attrs__")
    return obj if is_record and not hasattr(obj, "note") else pickle.loads(pickle.dumps(obj))


def objects_in(value):
    is_holder = type(value).__name__ == "Holder"
    return [obj for obj in ([value.value, value.extra] if is_holder else [value]) if obj]


@pytest.mark.parametrize(("codec", "frame", "sent"), list(stored()))
def test_a_frame_gives_what_it_gave_then(codec, frame, sent):
    expected = [as_that_version_delivered(obj) for obj in objects_in(sent)]
    assert contents(objects_in(codec.decode(frame))) == contents(expected)
