import collections
import enum
import json
import subprocess
from typing import Literal

import msgspec
import pytest

import tokenwire
from tokenwire._codec import _export

from .support import ROOT, report, run


def own_schema(path, *fields):
    record = {"kind": "record", "module": "app", "message": True, "tag": "Ping"}
    record["fields"] = [{"name": name, "type": kind} for name, kind in fields]
    schema = {"format": 1, "name": "app", "buffers": "ext", "types": {"app.Ping": record}}
    path.write_text(json.dumps(schema))
    return path


def test_list_names_every_built_in_schema():
    listed = {row["schema"] for row in report("schema", "list")["schemas"]}
    assert listed == {path.stem for path in (ROOT / "schemas").glob("*.json")}


def test_show_gives_the_types_or_their_fields_in_order():
    exported = json.loads((ROOT / "schemas/1.0.1.json").read_text())["types"]
    abort = exported["sglang.srt.managers.io_struct.AbortReq"]
    types = {row["type"]: row for row in report("schema", "show", "1.0.1")["types"]}
    fields = report("schema", "show", "1.0.1", "AbortReq")["fields"]
    assert types["AbortReq"]["fingerprint"] == abort["fingerprint"]
    assert [row["field"] for row in fields] == [field["name"] for field in abort["fields"]]


def test_diff_names_each_change(tmp_path):
    old = own_schema(tmp_path / "old", ("a", "int"), ("b", "int"), ("c", "int"))
    new = own_schema(tmp_path / "new", ("d", "str"), ("b", "str"), ("a", "int"))
    changes = report("schema", "diff", old, new, status=3)["changes"]
    assert {(row["field"], row["change"]) for row in changes} == {
        ("a", "moved"),
        ("b", "moved"),
        ("b", "retyped"),
        ("c", "removed"),
        ("d", "added"),
    }


def exported(path, *fields, **options):
    cls = msgspec.defstruct("Job", fields, bases=(tokenwire.Message,), kw_only=True, **options)
    path.write_text(_export.dumps(_export.of_classes("app", [cls])))
    return path


def stop(names):
    return ("a", enum.Enum("Stop", names))


def span(names, defaults=()):
    return ("a", collections.namedtuple("Span", names, defaults=defaults))


A = ("a", int)


@pytest.mark.parametrize(
    ("old", "new", "verdicts"),
    [
        ([A], [A, ("b", int, 0)], {("b", "added"): "yes yes"}),
        ([A], [A, ("b", int)], {("b", "added"): "no yes"}),
        ([A, ("b", int)], [A], {("b", "removed"): "yes no"}),
        ([A], [("a", int | None)], {("a", "retyped"): "yes some"}),
        ([A], [("a", float)], {("a", "retyped"): "yes no"}),
        ([("a", list[int])], [("a", set[int])], {("a", "retyped"): "no no"}),
        ([("a", Literal[1])], [("a", Literal[1, 2])], {("a", "retyped"): "yes some"}),
        (
            [stop("EOS")],
            [stop("LENGTH EOS")],
            {("EOS", "renumbered"): "yes yes", ("LENGTH", "added"): "yes no"},
        ),
        ([stop({"EOS": 1})], [stop({"END": 1, "EOS": 1})], {("END", "added"): "yes yes"}),
        (
            [span("x y")],
            [span("y x z", [0])],
            {("x", "moved"): "yes yes", ("y", "moved"): "yes yes", ("z", "added"): "yes yes"},
        ),
    ],
)
def test_diff_says_of_each_change_who_can_read_it(tmp_path, old, new, verdicts):
    paths = exported(tmp_path / "old", *old), exported(tmp_path / "new", *new)
    status = 3 if any("no" in verdict for verdict in verdicts.values()) else 0
    changes = report("schema", "diff", *paths, status=status)["changes"]
    found = {(c["field"], c["change"]): f"{c['old_to_new']} {c['new_to_old']}" for c in changes}
    assert found == verdicts


def test_diff_knows_who_forbids_unknown_fields(tmp_path):
    old = exported(tmp_path / "old", A, forbid_unknown_fields=True)
    (change,) = report(
        "schema", "diff", old, exported(tmp_path / "new", A, ("b", int, 0)), status=3
    )["changes"]
    assert (change["old_to_new"], change["new_to_old"]) == ("yes", "no")


def test_no_change_within_a_message_of_sglangs_can_be_read():
    changes = report("schema", "diff", "0.5.15", "0.5.18", status=3)["changes"]
    assert {
        change["old_to_new"]
        for change in changes
        if change["change"] == "added" and change["field"]
    } == {"no"}


def test_diff_says_whether_two_releases_can_talk():
    assert report("schema", "diff", "1.0.1", "1.0.1") == {"changes": [], "compatible": True}
    assert run("schema", "diff", "0.5.18", "1.0.1", status=3).stdout.endswith(b"compatible: no\n")


def test_openapi_has_the_chosen_types():
    document = json.loads(run("schema", "openapi", "1.0.1", "AbortReq").stdout)
    assert "rid" in document["components"]["schemas"]["AbortReq"]["properties"]


def test_generated_structs_compile(tmp_path):
    schema = own_schema(tmp_path / "app.json", ("id", "int"))
    header = run("schema", "c", "--prefix=app", schema).stdout
    compiler = ["cc", "-fsyntax-only", "-xc", f"-I{ROOT}/include", "-"]
    program = header + b"size_t id_size(const app_ping *ping) { return sizeof ping->id; }"
    assert subprocess.run(compiler, input=program, check=False).returncode == 0
