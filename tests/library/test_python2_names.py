"""C reads the names in a pickle of protocol 2 as Python does."""

import pickle

from tokenwire._codec import _export

from .own_messages import Note
from .tokenwire_c import Schema


def test_a_class_has_one_name_in_every_protocol(tmp_path):
    (tmp_path / "note.json").write_text(_export.dumps(_export.of_classes("note", [Note])))
    schema = Schema(tmp_path / "note.json")
    old, new = (schema.decode(pickle.dumps(KeyError("k"), n)).json() for n in (2, 5))
    assert old == new
    assert old["$class"] == "builtins.KeyError"
