"""How a part asks whether the code of SGLang's that it stands in for is code that it knows."""

from typing import Protocol


class UnknownCodeError(Exception):
    """SGLang's code is not known to behave as ours does, so it must run as it is."""


class CheckCode(Protocol):
    def __call__(self, unit: str, /, *classes: type) -> str | None:
        """Returns a release that has this code, or None if only TOKENWIRE_TRUST_CODE lists it.

        `unit` is one of `_attach/_units.py`, and `classes` are those of the running objects. Raises
        UnknownCodeError, also if a plugin or a subclass has replaced one of the unit's functions.
        """
