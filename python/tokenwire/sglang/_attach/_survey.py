"""Holds the manifest against an installed SGLang: which parts pass their checks, and why not."""

import functools
from collections.abc import Iterator

from tokenwire import _settings
from tokenwire.sglang._attach import _digests, _releases
from tokenwire.sglang._attach._digests import Code, Unit
from tokenwire.sglang._attach._entries import Entry, Part
from tokenwire.sglang._attach._manifest import MANIFEST
from tokenwire.sglang._attach._source import Source
from tokenwire.sglang._attach._units import UNITS
from tokenwire.sglang._known_code import UnknownCodeError


class Survey:
    """It makes each check once, and reads the settings each time that it is asked.

    It drops the syntax trees after each part. Some files are then parsed twice, but all the trees
    together would take 80 MB, of which Python could give little back to the system.
    """

    def __init__(self, source: Source, version: _releases.Version) -> None:
        self.source, self._version = source, version
        self.code = functools.cache(self._code)
        self._findings = functools.cache(self._examine)

    def entries(self, part: Part) -> list[Entry]:
        """Those of the part that apply to this release, in the present mode."""
        own = (
            entry for entry in MANIFEST if entry.part is part and _settings.mode() in entry.modes
        )
        return [e for e in own if self.has(part) and _releases.parse(e.since) <= self._version]

    def has(self, part: Part) -> bool:
        """Whether tokenwire has the part for this release at all."""
        return _releases.parse(part.since) <= self._version

    def module_of(self, entry: Entry) -> str:
        return self._findings(entry)[0]

    def problems(self, part: Part) -> Iterator[str]:
        """The checks that the part fails. Digests come last, since they explain the least."""
        entries = self.entries(part)
        units = dict.fromkeys(entry.unit for entry in entries if entry.unit)
        try:
            yield from filter(None, (self._findings(entry)[1] for entry in entries))
            yield from filter(None, map(self.why_unknown, units))
        finally:
            self.source.forget()

    def why_not(self, part: Part) -> str | None:
        """Why no server here would have the part, or None if one may."""
        if _settings.mode() not in part.modes:
            return "only native mode has it"
        if not self.has(part):
            return f"it needs SGLang {part.since} or later"
        if part.needs and self.why_not(part.needs):
            return part.ruled_out() or f"it needs the {part.needs.name}"
        return next(self.problems(part), None) or part.ruled_out()

    def why_unknown(self, unit: Unit) -> str | None:
        digest = self.code(unit).digest
        if _releases.with_digest(unit.name, digest) or digest in _settings.trusted_code():
            return None
        name = unit.name.replace("_", " ")
        return f"the code of SGLang's {name} is unknown; run `tokenwire doctor --verify`"

    def check_code(self, name: str, /, *classes: type) -> str | None:
        """A CheckCode."""
        unit = UNITS[name]
        reason = self.why_unknown(unit)
        self.source.forget()
        if reason:
            raise UnknownCodeError(reason)
        if function := next(_digests.replaced(self.code(unit), *classes), None):
            raise UnknownCodeError(f"a plugin or a subclass has replaced {function}")
        return _releases.with_digest(name, self.code(unit).digest)

    def _code(self, unit: Unit) -> Code:
        return _digests.code_of(unit, self.source)

    def _examine(self, entry: Entry) -> tuple[str, str | None]:
        """The module that has the entry's target, and what is wrong with the target."""
        for module in entry.modules:
            if target := self.source.find(module, entry.name):
                problems = (check.problem(self.source, target) for check in entry.checks)
                problem = next(filter(None, problems), None)
                return module, problem and f"{entry.name} {problem}"
        return entry.modules[0], f"{entry.name} is missing from {entry.modules[0]}"


@functools.cache
def installed() -> Survey:
    return Survey(Source(), _releases.installed())
