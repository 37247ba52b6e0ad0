"""Generated classes and generated edits: the value that was meant, or an error."""

import pickle
import random

import pytest

from tests import evolution
from tests.evolution import UnreadableError, build, codec_of, shown
from tokenwire import DecodeError


@pytest.mark.parametrize("seed", range(4))
def test_with_no_edit_a_value_arrives_as_pickle_delivers_it(seed):
    numbers = random.Random(seed)
    for _ in range(25):
        version = evolution.some_version(numbers)
        classes = evolution.define(version)
        codec = codec_of(classes)
        for _ in range(4):
            sent = build(evolution.some_value(numbers, version), version, classes)
            assert shown(codec.decode(codec.encode(sent))) == shown(
                pickle.loads(pickle.dumps(sent))
            )


@pytest.mark.parametrize("seed", range(4))
def test_after_an_edit_the_receiver_gets_what_was_meant_or_an_error_if_it_has_no_such_value(seed):
    numbers, verdicts = random.Random(seed), []
    for _ in range(60):
        old = evolution.some_version(numbers)
        versions = [old, evolution.edited(numbers, old)]
        sides = [(v, classes := evolution.define(v), codec_of(classes)) for v in versions]
        for (theirs, their_classes, sender), (ours, our_classes, receiver) in (sides, sides[::-1]):
            for _ in range(4):
                value = evolution.some_value(numbers, theirs)
                frame = sender.encode(build(value, theirs, their_classes))
                try:
                    meant = build(value, ours, our_classes)
                except UnreadableError:
                    with pytest.raises(DecodeError):
                        receiver.decode(frame)
                    verdicts.append(False)
                else:
                    assert shown(receiver.decode(frame)) == shown(meant)
                    verdicts.append(True)
    assert min(verdicts.count(True), verdicts.count(False)) > 40


def test_a_damaged_frame_of_another_layout_is_refused_or_gives_a_value_that_fits():
    numbers, refusals = random.Random(9), []
    for _ in range(40):
        old = evolution.some_version(numbers)
        classes = evolution.define(old)
        frame = codec_of(classes).encode(build(evolution.some_value(numbers, old), old, classes))
        receiver = codec_of(evolution.define(evolution.edited(numbers, old)))
        for _ in range(150):
            damaged, at = bytearray(frame), numbers.randrange(len(frame))
            damaged[at] = numbers.choice([frame[at] ^ 1, numbers.choice(frame), 0xFF, 0x90, 13])
            try:
                receiver.encode(receiver.decode(bytes(damaged)))
            except DecodeError:
                refusals.append(True)
            else:
                refusals.append(False)
    assert min(refusals.count(True), refusals.count(False)) > 300
