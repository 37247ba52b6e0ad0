"""`tokenwire doctor --verify`: holds the installed SGLang's code against ours, part by part.

No test can prove two programs equal. So this reports what the scenarios did not reach, and leaves
it to the operator to trust the code.
"""

import dataclasses
import importlib
import json
import linecache
import logging
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from unittest import mock

from tokenwire.sglang._attach import _releases, _survey
from tokenwire.sglang._attach._digests import Code, Unit
from tokenwire.sglang._attach._entries import Part
from tokenwire.sglang._attach._install import install
from tokenwire.sglang._attach._manifest import MANIFEST

SEEDS = range(2)
_PATIENCE_S = 300  # for one unit's scenario, which takes seconds unless SGLang's code hangs

Line = tuple[str, int]


@dataclasses.dataclass
class Verdict:
    """On one part. The fields are the JSON, which docs/command.md promises."""

    part: str
    unknown: list[str] = dataclasses.field(default_factory=list)
    """The digests of its code that no known release has."""
    refusal: str | None = None
    """Why its code cannot be trusted: a difference in the results, or a check that it fails."""
    unreached: list[str] = dataclasses.field(default_factory=list)
    """The lines of its unknown code that no scenario ran, each as `file:line: text`."""

    @property
    def trusted(self) -> list[str]:
        return [] if self.refusal else self.unknown

    def lines(self) -> Iterator[str]:
        if self.refusal:
            yield f"{self.part}: refused: {self.refusal}"
        elif not self.unknown:
            yield f"{self.part}: its code is known, and gives the same results as ours"
        else:
            yield f"{self.part}: its code is unknown, and gave the same results as ours"
            if self.unreached:
                yield "  The scenarios did not reach these lines, so read them before you trust it:"
                yield from (f"    {line}" for line in self.unreached)
            yield _setting(self.trusted)


@dataclasses.dataclass
class Report:
    parts: list[Verdict]

    @property
    def trusted(self) -> list[str]:
        return [digest for verdict in self.parts for digest in verdict.trusted]

    def lines(self) -> Iterator[str]:
        for verdict in self.parts:
            yield from verdict.lines()
        if sum(bool(verdict.trusted) for verdict in self.parts) > 1:
            yield from ("To trust all of these:", _setting(self.trusted))

    def as_json(self) -> str:
        return json.dumps(dataclasses.asdict(self) | {"trust_code": ",".join(self.trusted)})


def _setting(digests: list[str]) -> str:
    return f"TOKENWIRE_TRUST_CODE={','.join(digests)}"


def verify() -> Report:
    """It runs in native mode with the default settings, whatever those of the process are."""
    survey = _survey.installed()
    units = {entry.unit for entry in MANIFEST if entry.unit and survey.has(entry.part)}
    settings = {name: v for name, v in os.environ.items() if not name.startswith("TOKENWIRE")}
    settings["SGLANG_USE_PICKLE_IPC"] = "0"
    settings["TOKENWIRE_TRUST_CODE"] = ",".join(survey.code(unit).digest for unit in units)
    with mock.patch.dict(os.environ, settings, clear=True):
        install()
        parts = dict.fromkeys(entry.part for entry in MANIFEST if entry.unit)
        return Report([_verify(survey, part) for part in parts if survey.entries(part)])


def _verify(survey: _survey.Survey, part: Part) -> Verdict:
    verdict = Verdict(part.name, refusal=next(survey.problems(part), None))
    for unit in dict.fromkeys(entry.unit for entry in survey.entries(part) if entry.unit):
        code = survey.code(unit)
        is_unknown = _releases.with_digest(unit.name, code.digest) is None
        verdict.unknown += [code.digest] * is_unknown
        if not verdict.refusal:
            verdict.refusal, reached = _in_a_process(unit, code if is_unknown else None)
            if is_unknown and not verdict.refusal:
                verdict.unreached += map(_quote, sorted(_lines_of(code) - reached))
    return verdict


def scenario_of(unit: Unit) -> Callable[[int], None]:
    """Imports SGLang."""
    module = importlib.import_module(f"{__package__}._scenarios.{unit.scenarios}")
    scenario: Callable[[int], None] = getattr(module, unit.name)
    return scenario


def _in_a_process(unit: Unit, unknown: Code | None) -> tuple[str | None, set[Line]]:
    """The first difference, and the lines that ran. Unknown code may hang, or end its process."""
    scenario = scenario_of(unit)
    fork = multiprocessing.get_context("fork")
    receiver, sender = fork.Pipe(duplex=False)
    process = fork.Process(target=lambda: sender.send(_run(scenario, unknown)))
    process.start()
    sender.close()
    try:
        if not receiver.poll(_PATIENCE_S):
            return f"the scenario {unit.name} did not end", set()
        outcome: tuple[str | None, set[Line]] = receiver.recv()
        return outcome
    except EOFError:
        return f"the scenario {unit.name} ended its process", set()
    finally:
        process.kill()
        process.join()


def _run(scenario: Callable[[int], None], unknown: Code | None) -> tuple[str | None, set[Line]]:
    """Known code gets one seed, and its lines are not traced, which would take most of the time."""
    logging.disable()  # the scenarios include messages that both sides refuse
    return (
        _traced(scenario, unknown) if unknown else (_first_difference(scenario, SEEDS[:1]), set())
    )


def _traced(scenario: Callable[[int], None], code: Code) -> tuple[str | None, set[Line]]:
    """The lines go through a file, since a scenario may run them in servers that it forks."""
    files = {str(function.path) for function in code.functions}
    seen: set[Line] = set()

    def trace(frame: FrameType, _event: str, _argument: object) -> Any:
        line = frame.f_code.co_filename, frame.f_lineno
        if line[0] not in files:
            return None
        if line not in seen:
            seen.add(line)
            reached.write(f"{json.dumps(line)}\n".encode())
        return trace

    with tempfile.TemporaryFile("a+b", buffering=0) as reached:
        sys.settrace(trace)
        difference = _first_difference(scenario, SEEDS)
        sys.settrace(None)
        reached.seek(0)
        return difference, {tuple(json.loads(line)) for line in reached.read().splitlines()}


def _first_difference(scenario: Callable[[int], None], seeds: range) -> str | None:
    try:
        for seed in seeds:
            scenario(seed)
    except Exception as error:
        is_difference = type(error).__name__ == "DifferenceError"
        return str(error) if is_difference else f"{type(error).__name__}: {error}"
    return None


def _lines_of(code: Code) -> set[Line]:
    """The lines of the unit's functions that can run."""

    def walk(compiled: CodeType) -> Iterator[CodeType]:
        for constant in compiled.co_consts:
            if isinstance(constant, CodeType):
                yield from (constant, *walk(constant))

    lines: set[Line] = set()
    for path in {function.path for function in code.functions}:
        spans = [function.lines for function in code.functions if function.path == path]
        for inner in walk(compile(path.read_bytes(), path, "exec", dont_inherit=True)):
            if any(inner.co_firstlineno in span for span in spans):
                lines |= {(str(path), line) for _, _, line in inner.co_lines() if line}
    return lines


def _quote(line: Line) -> str:
    path = Path(line[0])
    start = len(path.parts) - 1 - path.parts[::-1].index("sglang")
    return f"{Path(*path.parts[start:])}:{line[1]}: {linecache.getline(*line).strip()}"
