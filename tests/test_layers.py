"""The source is built in layers, as docs/architecture.md draws them."""

import ast
import functools
import graphlib
import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

SRC = ["base", "wire", "schema", "pickle", "split", "message", "convert", "convert/json", "shm"]
SRC += ["transport", *(f"transport/{name}" for name in ("events", "zmq", "zmq/linked", "link"))]
SRC += ["transport/channel", "record", "router", "text", "stream"]
SRC += [f"sglang/{name}" for name in ("protocol", "stage", "routers", "detokenizer", "client")]
C_LIBRARY = ["include/tokenwire", *(f"src/{name}" for name in SRC)]
# In each of these lists, a folder uses only those before it.
TOOLS = [*C_LIBRARY, "tools/structgen", "tools/cli", "tools/main"]
COMMAND = [*TOOLS, "python/ext/libzmq", "python/ext/command"]
EXTENSION = [
    *C_LIBRARY,
    *(f"python/ext/{name}" for name in ("libzmq", "codec", "transport", "stream", "sglang")),
]
PACKAGE = [f"python/tokenwire/{name}" for name in ("_adapters", "_codec", "_transport")]
ROOMS = ("_messages", "_monitoring", "_scheduler", "_routers", "_detokenizer", "_http", "_attach")
PACKAGE += [f"python/tokenwire/sglang/{name}" for name in ROOMS]
# A file that lies directly in one of these is below or above the folders, as its uses decide.
BETWEEN_LAYERS = ("python", "python/ext", "python/tokenwire", "python/tokenwire/sglang")

# These put the parts together, SGLang's among them.
ENTRY_POINTS = ("python/_tokenwire_hook.py", "python/tokenwire/__main__.py", "python/ext/module.c")
STOCK_DIALECT = {"PickleWrapper"}
PUBLIC_NAMES = {"SGLANG_USE_PICKLE_IPC", "SGLANG_LOG_PICKLE_IPC_OBJECTS", "Modality"}

_C_TOKEN = re.compile(r"""/\*.*?\*/|//[^\n]*|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""", re.S)
_INCLUDE = re.compile(r'^#\s*include\s*(?:"([^"]+)"|<(tokenwire/[^>]+)>)', re.M)
_COMPILED = ("tokenwire._core", "tokenwire._command")
_GENERATED = "tokenwire/sglang.h"

FILES = sorted(
    str(path.relative_to(ROOT))
    for top in ("include", "src", "python", "tools")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".c", ".h", ".py")
)
C_FILES = [file for file in FILES if not file.endswith(".py")]


@functools.cache
def code(file):
    """The file without its comments and docstrings."""
    text = (ROOT / file).read_text()
    if file in C_FILES:
        return _C_TOKEN.sub(lambda token: token[1] or " ", text)
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


def included(file):
    for quoted, public in _INCLUDE.findall(code(file)):
        if public == _GENERATED:
            continue
        folders = (Path(file).parent, "include", "src", "tools", "python/ext")
        paths = [(ROOT / folder / (quoted or public)).resolve() for folder in folders]
        yield str(next(path for path in paths if path.exists()).relative_to(ROOT))


def imported(file):
    def source(module):
        stem = "python/" + module.replace(".", "/")
        return next((path for path in (f"{stem}.py", f"{stem}/__init__.py") if path in FILES), None)

    for node in ast.walk(ast.parse(code(file))):
        if isinstance(node, ast.Import):
            yield from (source(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                yield source(name) or (name not in _COMPILED and source(node.module))


@functools.cache
def uses(file):
    return set(filter(None, included(file) if file in C_FILES else imported(file)))


@functools.cache
def layer(file):
    """Each folder of C is a layer of its own. A folder of Python takes in those within it."""
    layers = [name for name in COMMAND + EXTENSION + PACKAGE if file.startswith(f"{name}/")]
    if file in C_FILES:
        layers = [name for name in layers if name == str(Path(file).parent)]
    return max(layers, key=len, default=None)


def layered_uses(file):
    """The files in layers that it uses, directly or through files that are in none."""
    seen, waiting = set(), [file]
    while waiting:
        new = uses(waiting.pop()) - seen
        seen |= new
        waiting += [used for used in new if not layer(used)]
    return filter(layer, seen)


def test_every_file_has_a_place():
    assert [f for f in FILES if not layer(f) and str(Path(f).parent) not in BETWEEN_LAYERS] == []


@pytest.mark.parametrize("order", [COMMAND, EXTENSION, PACKAGE], ids=["tools", "ext", "package"])
def test_a_folder_uses_only_those_before_it(order):
    edges = {(f, used) for f in FILES if layer(f) in order for used in layered_uses(f)}
    upward = [
        (f, used) for f, used in edges if layer(used) not in order[: order.index(layer(f)) + 1]
    ]

    assert any(layer(file) != layer(used) for file, used in edges)
    assert sorted(upward) == []


@pytest.mark.parametrize(
    ("folder", "used"),
    [
        ("routers", {"protocol", "stage"}),
        ("detokenizer", {"protocol", "stage"}),
        ("client", {"protocol"}),
    ],
)
def test_sglangs_jobs_do_not_use_each_other(folder, used):
    paths = [Path(path) for f in C_FILES if layer(f) == f"src/sglang/{folder}" for path in uses(f)]

    assert {path.parent.name for path in paths if "sglang" in path.parts} == {folder, *used}


@pytest.mark.parametrize("room", ["_scheduler", "_routers", "_detokenizer", "_http"])
def test_the_rooms_of_sglangs_processes_use_only_its_messages(room):
    files = [file for file in FILES if layer(file) == f"python/tokenwire/sglang/{room}"]
    used = {Path(layer(path)).name for file in files for path in layered_uses(file)}

    assert used.intersection(ROOMS) <= {room, "_messages"}
    assert "_messages" in used


def test_the_build_takes_each_folder_whole():
    files = [*ROOT.glob("cmake/*.cmake"), ROOT / "CMakeLists.txt", *ROOT.glob("*/CMakeLists.txt")]
    build = re.sub(r"#.*", "", "".join(file.read_text() for file in files))
    folders = {str(Path(file).parent) for file in C_FILES if file.endswith(".c")}

    assert folders - set(re.findall(r"[\w/]+", build)) == set()
    assert not re.search(r"list\((FILTER|REMOVE_ITEM)|\w\*\.c\b", build)


@pytest.mark.parametrize("suffixes", [(".c", ".h"), (".py",)], ids=["c", "python"])
def test_no_files_use_each_other(suffixes):
    """A source and its header count as one."""
    graph = graphlib.TopologicalSorter()
    for file in filter(lambda file: file.endswith(suffixes), FILES):
        unit, *used = (name.rpartition(".")[0] for name in (file, *uses(file)))
        graph.add(unit, *{*used} - {unit})

    assert list(graph.static_order())  # a CycleError names the files


def c_files_with(pattern):
    return [file for file in C_FILES if re.search(pattern, code(file))]


def test_only_the_settings_read_the_environment():
    assert c_files_with(r"\b(secure_)?getenv\b|\benviron\b") == ["src/base/settings.c"]


def test_only_its_own_folder_calls_zeromq():
    callers = c_files_with(r"<zmq\.h>|\b(zmq_|tw_zmq\.)\w+\(")
    assert {str(Path(file).parent) for file in callers} == {"src/transport/zmq"}, callers


@functools.cache
def sglang_vocabulary():
    """The names of its classes, and those of its fields that are more than a common word."""
    classes, fields = {"io_struct"}, {"rid", "rids"}
    for schema in ROOT.glob("schemas/*.json"):
        for name, description in json.loads(schema.read_text())["types"].items():
            if name.startswith("sglang."):
                classes.add(name.rpartition(".")[2])
                fields |= {f["name"] for f in description.get("fields", ()) if "_" in f["name"]}
    return classes, fields


def sglang_names_in(file):
    classes, fields = sglang_vocabulary()
    words = set(re.findall(r"\w+", code(file))) - STOCK_DIALECT - PUBLIC_NAMES
    # C names a field in a string, and Python also as an attribute.
    as_fields = set(re.findall(r'"(\w+)"' if file in C_FILES else r"[.'](\w+)", code(file)))
    return {w for w in words if w in classes or "sglang" in w.lower()} | (as_fields & fields)


def test_sglang_is_named_only_in_its_own_folders_and_the_tools():
    named = {file: sglang_names_in(file) for file in FILES if file.startswith(("src/", "python/"))}
    at_home = {file for file in named if "/sglang/" in file or file in ENTRY_POINTS}

    assert {"AbortReq", "http_worker_ipc"} <= {name for file in at_home for name in named[file]}
    assert {file: named[file] for file in named.keys() - at_home if named[file]} == {}
