"""What the manifest is made of: parts, and an entry for each place that a part changes."""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from tokenwire import _settings
from tokenwire._transport._recording import Recording
from tokenwire.sglang._attach._checks import Check
from tokenwire.sglang._attach._digests import Unit
from tokenwire.sglang._attach._patches import Patches
from tokenwire.sglang._known_code import CheckCode
from tokenwire.sglang._messages import _recording
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._routers._loops import Loops
from tokenwire.sglang._scheduler._ranks import Ranks
from tokenwire.sglang._scheduler._rows import Rows

Modes = tuple[_settings.Mode, ...]

NATIVE: Modes = ("native",)
ON: Modes = ("native", "compat")
EVERY_MODE: Modes = ("native", "compat", "off", "pickle")


@dataclasses.dataclass(frozen=True)
class Part:
    """A job that tokenwire takes over. Either all of its entries are applied, or none."""

    name: str
    otherwise: str | None
    """What does the job if a check fails. None if nothing can, and the server must not start."""
    modes: Modes = NATIVE
    ruled_out: Callable[[], str | None] = lambda: None
    """Gives the setting, or the lack on this machine, for which no server here would have it."""
    needs: "Part | None" = None
    since: str = "0"
    """The first release of SGLang for which tokenwire has it."""


Forecast = Callable[[Part], str | None]
"""Says why no server here would have a part, or gives None if one may."""


class Attachment:
    """What the changes of one installation share."""

    def __init__(self, io_struct: ModuleType, check_code: CheckCode, forecast: Forecast) -> None:
        self.patches = Patches()
        self.check_code, self.forecast = check_code, forecast
        self._io_struct = io_struct

    @functools.cached_property
    def transport(self) -> Transport:
        return Transport(self._io_struct, _settings.mode())

    @functools.cached_property
    def ranks(self) -> Ranks:
        return Ranks(self.transport)

    @functools.cached_property
    def rows(self) -> Rows:
        return Rows(self.check_code)

    @functools.cached_property
    def loops(self) -> Loops:
        return Loops(self.transport, self.check_code)

    @functools.cached_property
    def recording(self) -> Recording:
        return _recording.start()


class Site(NamedTuple):
    """The target of an entry, in a process that has imported it."""

    owner: Any
    """Its module, or its class."""
    name: str
    attachment: Attachment

    @property
    def stock(self) -> Any:
        return getattr(self.owner, self.name)

    @property
    def patches(self) -> Patches:
        return self.attachment.patches


Change = Callable[[Site], object]


@dataclasses.dataclass(frozen=True)
class Entry:
    part: Part
    target: str
    """`module:name` or `module:Class.method`. A module that starts with a dot is in sglang.srt."""
    purpose: str
    """What we do there, for the docs."""
    change: Change | None
    """None if the target is only relied on, or is changed for a while by the part itself."""
    checks: tuple[Check, ...] = ()
    """Besides these, the target must be there."""
    unit: Unit | None = None
    """The code that the change stands in for, whose digest must be known."""
    formerly: str | None = None
    """The module that had the target in older releases."""
    since: str = "0"
    """The first release that has the target. In those before, the entry does not apply."""
    modes: Modes = EVERY_MODE
    """Where the entry applies in fewer modes than its part."""

    @property
    def name(self) -> str:
        return self.target.partition(":")[2]

    @property
    def modules(self) -> list[str]:
        names = filter(None, (self.target.partition(":")[0], self.formerly))
        return [f"sglang.srt{name}" if name.startswith(".") else name for name in names]


# The kinds of change


def body(model: Callable[..., Any]) -> Change:
    """The function runs the code of `model` in place of its own."""
    return lambda site: site.patches.replace_body(site.stock, model)


def around(wrapper: Callable[..., Any], *given: str) -> Change:
    """Calls go to `wrapper`. It gets the attributes of the Attachment that `given` names, then the
    function or the method as it was, and then the call's own arguments."""

    def change(site: Site) -> None:
        bound = functools.partial(wrapper, *(getattr(site.attachment, name) for name in given))
        if isinstance(site.owner, type):
            site.patches.wrap_method(site.owner, site.name, bound)
        else:
            site.patches.wrap_function(site.stock, bound)

    return change


def value(make: Callable[..., object], *given: str) -> Change:
    """The name gets what `make` returns, in this module or class alone. `make` gets the attributes
    of the Attachment that `given` names, and then the value as it was."""

    def change(site: Site) -> None:
        arguments = (getattr(site.attachment, name) for name in given)
        site.patches.set(site.owner, site.name, make(*arguments, site.stock))

    return change
