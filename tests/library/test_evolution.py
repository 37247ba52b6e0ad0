"""The C library and `schema diff` agree with Python about generated edits of generated classes."""

import random

import msgspec
import pytest

from tests import evolution
from tests.command.support import start
from tests.evolution import UnreadableError, build, shown
from tokenwire import Codec, DecodeError, Message
from tokenwire._codec import _export

from .tokenwire_c import NATIVE, Error, Schema


class Side:
    def __init__(self, version, path):
        self.version, self.path, self.classes = version, path, evolution.define(version)
        self.codec = evolution.codec_of(self.classes)
        exported = _export.of_classes("service", [self.classes["Root"]], also=self.classes.values())
        path.write_text(_export.dumps(exported))
        self.schema = Schema(path)

    def through_c(self, frame):
        return self.schema.decode(frame).encode(NATIVE)

    def reads(self, frame, *steps):
        try:
            for step in steps:
                frame = step(frame)
            return shown(self.codec.decode(frame))
        except (DecodeError, Error):
            return UnreadableError


def test_c_reads_and_writes_what_was_meant_and_the_diff_foretells_it(tmp_path):
    numbers, verdicts = random.Random(5), []
    for _ in range(80):
        version = evolution.some_version(numbers)
        old = Side(version, tmp_path / "old.json")
        new = Side(evolution.edited(numbers, version), tmp_path / "new.json")
        report, _ = start("schema", "diff", "--json", old.path, new.path).communicate()
        changes = msgspec.json.decode(report)["changes"]

        for sender, receiver, way in ((old, new, "old_to_new"), (new, old, "new_to_old")):
            for _ in range(4):
                value = evolution.some_value(numbers, sender.version)
                frame = sender.codec.encode(build(value, sender.version, sender.classes))
                try:
                    meant = shown(build(value, receiver.version, receiver.classes))
                except UnreadableError:
                    meant = UnreadableError
                    assert any(change[way] != "yes" for change in changes) or hides_types(version)
                assert receiver.reads(frame, receiver.through_c) == meant
                assert receiver.reads(sender.through_c(frame)) == meant
                verdicts.append(meant is UnreadableError)
    assert min(verdicts.count(True), verdicts.count(False)) > 40


def hides_types(version):
    """A schema does not say what a deque or a named tuple holds."""
    return "deque" in repr(version) or any(spec["kind"] == "tuple" for spec in version.values())


def test_a_type_that_was_only_narrowed_is_checked_and_an_unchanged_one_is_not(tmp_path):
    def job(annotation):
        fields = [("a", annotation), ("next", "Job | None", None)]
        return msgspec.defstruct("Job", fields, bases=(Message,))

    wide, narrow = job(int | None), job(int)
    (path := tmp_path / "narrow.json").write_text(_export.dumps(_export.of_classes("s", [narrow])))
    schema = Schema(path)
    assert schema.decode(Codec(wide).encode(wide(1))).json()["a"] == 1
    with pytest.raises(Error, match=r"Job\.next\.a: expected int"):
        schema.decode(Codec(wide).encode(wide(1, wide(None))))
    assert schema.decode(Codec(narrow, strict=False).encode(narrow(None))).json()["a"] is None
