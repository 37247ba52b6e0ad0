"""Removes or changes each target of the manifest in a copy of SGLang, and says what came of it.

It runs as a program, which imports SGLang from the copy just once. That is enough, since the checks
read the files. No edit moves a line, so the rest of the imported code still matches its file.
"""

import ast
import gc
import json
import logging
import os
import re
import sys
from unittest import mock

from tokenwire.sglang._attach import _checks, _doctor, _install, _launch, _parts, _survey
from tokenwire.sglang._attach._manifest import MANIFEST

from .copies import Copy


def _in_lines(text, first, last, pattern, new, count=0):
    lines = text.splitlines(keepends=True)
    changed = re.sub(pattern, new, "".join(lines[first - 1 : last]), count=count)
    return "".join([*lines[: first - 1], changed, *lines[last:]])


def _rename(source, definition, name, *, only_its_own=False):
    node, path = definition.node, source.path(definition.module)
    count = int(only_its_own)
    pattern = rf"\b{name}\b"
    return {path: _in_lines(path.read_text(), node.lineno, node.end_lineno, pattern, "x", count)}


def _add_a_statement(source, definition):
    path = source.path(definition.module)
    simple = (ast.Assign, ast.Return, ast.Expr)
    last = [node for node in ast.walk(definition.node) if isinstance(node, simple)][-1]
    start = rf"^(.{{{last.col_offset}}})"
    return {path: _in_lines(path.read_text(), last.lineno, last.lineno, start, r"\1count(); ")}


def edits(survey, entry):
    """Each is a name, and the new text of some files."""
    source, module = survey.source, survey.module_of(entry)
    target, name = source.find(module, entry.name), entry.name.rpartition(".")[2]
    if target.module == module or "." in entry.name:
        yield "removed", _rename(source, target, name, only_its_own=True)
    else:
        path = source.path(module)
        yield "no longer imported", {path: re.sub(rf"\b{name}\b", "x", path.read_text())}

    if entry.unit:
        yield "given new logic", _add_a_statement(source, target)
    for check in entry.checks:
        if isinstance(check, _checks.Takes):
            path, node = source.path(target.module), target.node
            end = node.body[0].lineno - 1
            first = node.args.args[0].arg
            text = _in_lines(path.read_text(), node.lineno, end, rf"\b{first}\b", f"*, {first}", 1)
            yield "given other parameters", {path: text}
        elif isinstance(check, _checks.Uses):
            yield f"without {check.names[0]}", _rename(source, target, check.names[0])
        elif isinstance(check, _checks.Has):
            cls = source.find(module, entry.name.partition(".")[0])
            paths = {source.path(base.module) for base, _ in source.lineage(cls)}
            pattern = rf"\b{check.names[0]}\b"
            yield (
                f"without {check.names[0]}",
                {p: re.sub(pattern, "x", p.read_text()) for p in paths},
            )
        else:
            yield "given new logic", _add_a_statement(source, target)


def _outcome(survey, part):
    """What a process does as it starts, what the log line says, and what the doctor says."""
    with mock.patch.object(_survey, "installed", return_value=survey):
        _install._detach()
        changed = []
        change = _install._change

        def note(attachment, entry, module):
            changed.append(entry.part)
            change(attachment, entry, module)

        try:
            with mock.patch.object(_install, "_change", note):
                _install.install()
        except RuntimeError as error:
            return {"refusal": str(error), "doctor": _doctor.examine().error}
        name = _doctor.NAMES.get(part, part.name)
        with mock.patch.object(_doctor._rehearsal, "rehearse", return_value=()):
            report = _doctor.examine()
        return {
            "changes": changed.count(part),
            "line": _launch.forecast_line(survey.why_not),
            "doctor": report.fast_paths[name],
            "strict": report.exit_status(strict=True),
        }


def main():
    copy = Copy(sys.argv[1], exists=True)
    logging.disable()
    assert _doctor.examine().exit_status(strict=True) == 0
    whole = _survey.Survey(_kept_source(copy), _survey._releases.installed())
    for entry in MANIFEST:
        whole.module_of(entry), entry.unit and whole.code(entry.unit)  # before any edit
    gc.freeze()
    outcomes = []
    for index, entry in enumerate(MANIFEST):
        if entry not in whole.entries(entry.part):
            continue
        settings = {
            _parts.KEYS: {"TOKENWIRE_CURVE": sys.argv[2]},
            _parts.RECORDING: {"TOKENWIRE_RECORD": sys.argv[2], "SGLANG_USE_PICKLE_IPC": "1"},
        }
        for name, files in list(edits(whole, entry)):
            before = {path: path.read_text() for path in files}
            for path, text in files.items():
                copy.write(path, text)
            survey = _survey_after(whole, _kept_source(copy, whole.source, files), files, entry)
            with mock.patch.dict(os.environ, settings.get(entry.part, {})):
                outcomes.append({"entry": index, "edit": name} | _outcome(survey, entry.part))
            for path, text in before.items():
                copy.write(path, text)
    print(json.dumps(outcomes))


def _survey_after(whole, source, edited, damaged):
    """One that looks anew only at the damaged entry's part, and at the code in the edited files."""
    survey = _survey.Survey(source, whole._version)
    findings, code = survey._findings, survey.code

    def is_edited(unit):
        return any(function.path in edited for function in whole.code(unit).functions)

    survey._findings = lambda e: (findings if e.part is damaged.part else whole._findings)(e)
    survey.code = lambda unit: (code if is_edited(unit) else whole.code)(unit)
    return survey


def _kept_source(copy, other=None, edited=()):
    """One that parses only the edited files anew."""
    source = copy.source()
    source._folders["sglang"] = copy.folder / "path/sglang"
    source.forget = lambda: None
    if other:
        source._names = {
            m: names for m, names in other._names.items() if other.path(m) not in edited
        }
    return source


if __name__ == "__main__":
    main()
