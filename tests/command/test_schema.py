import json
import subprocess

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
