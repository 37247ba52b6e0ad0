"""Which edits keep the real SGLang's code known."""

import ast
import random
import re
import symtable

import pytest

from tests.release import RELEASE
from tokenwire.sglang._attach import _releases, _survey
from tokenwire.sglang._attach._source import FUNCTIONS
from tokenwire.sglang._attach._units import UNITS

SURVEY = _survey.installed()
KNOWN = _releases.known()[".".join(map(str, RELEASE))]["digests"]
LOG_CALL = re.compile(r"logger\.(debug|info|warning|error|exception)")


def is_log_call(node):
    return isinstance(node, ast.Call) and LOG_CALL.fullmatch(ast.unparse(node.func))


def texts_of(log_call):
    message = log_call.args[0]
    pieces = message.values if isinstance(message, ast.JoinedStr) else [message]
    return [piece for piece in pieces if isinstance(piece, ast.Constant)]


def rename_locals(function):
    """CPython's own symbol table says which they are. Parameters are a function's interface."""
    (table,) = [
        t
        for t in symtable.symtable(ast.unparse(function), "", "exec").get_children()
        if t.get_name() == function.name
    ]
    names = {s.get_name() for s in table.get_symbols() if s.is_assigned() and s.is_local()}
    for node in ast.walk(function):
        if isinstance(
            node,
            ast.arg | ast.alias | ast.ExceptHandler | ast.ClassDef,
        ):
            names -= {getattr(node, field, None) for field in ("arg", "name", "asname")}
        elif isinstance(node, FUNCTIONS):
            names -= {node.name}
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and node.id in names:
            node.id = f"renamed_{node.id}"
        elif isinstance(node, ast.Nonlocal):
            node.names = [f"renamed_{name}" if name in names else name for name in node.names]


def respelled(text):
    """`ast.unparse` also drops the comments, and lays the code out anew."""
    tree = ast.parse(text)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for holder in (tree, *classes):
        for function in (node for node in holder.body if isinstance(node, FUNCTIONS)):
            rename_locals(function)
    for node in list(ast.walk(tree)):
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            node.body[: bool(ast.get_docstring(node))] = [ast.Expr(ast.Constant("Reworded."))]
        if isinstance(node, FUNCTIONS):
            node.returns = ast.Constant("Reworded")
            for parameter in node.args.args:
                parameter.annotation = ast.Constant("Reworded")
        if is_log_call(node):
            for piece in texts_of(node):
                piece.value = f"Reworded: {piece.value}"
    return ast.unparse(tree)


def test_comments_docstrings_log_texts_annotations_and_locals_keep_every_part_native(copy):
    survey = copy.survey()
    for path in {
        function.path for name in KNOWN for function in survey.code(UNITS[name]).functions
    }:
        copy.write(path, respelled(path.read_text()))

    status, report = copy.report("--strict")

    assert (status, report["not_tried"]) == (0, []), report


def mutations(function):
    """Each changes what one node of the function does."""
    log_texts = [
        text for node in ast.walk(function) if is_log_call(node) for text in texts_of(node)
    ]
    statements = [node for node in function.body if ast.unparse(node)[0] not in "'\""]
    for node in (node for statement in statements for node in _outside_annotations(statement)):
        if isinstance(node, ast.If):
            yield lambda node=node: setattr(node, "test", ast.UnaryOp(ast.Not(), node.test))
        elif isinstance(node, ast.Constant) and type(node.value) is int and node not in log_texts:
            yield lambda node=node: setattr(node, "value", node.value + 1)
        elif isinstance(node, ast.Attribute):
            yield lambda node=node: setattr(node, "attr", f"other_{node.attr}")
        elif is_log_call(node):
            yield lambda node=node: node.args.append(ast.parse("self.clear()").body[0].value)


def _outside_annotations(node):
    yield node
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _outside_annotations(child)


@pytest.mark.parametrize("name", KNOWN)
def test_an_edit_that_changes_behaviour_is_never_taken_for_known_code(copy, name):
    rng, unit, source = random.Random(name), UNITS[name], copy.source()
    functions = _survey.Survey(source, RELEASE).code(unit).functions
    for function in rng.choices(functions, k=30):
        node = source.find(function.module, function.name).node
        choices = list(mutations(node))
        if not choices:
            continue
        before = [ast.parse(ast.unparse(statement)).body[0] for statement in node.body]
        rng.choice(choices)()
        assert _survey.Survey(source, RELEASE).why_unknown(unit), ast.unparse(node)
        node.body = before
        assert _survey.Survey(source, RELEASE).why_unknown(unit) is None
