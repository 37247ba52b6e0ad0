"""The environment variables. docs/settings.md describes each."""

import os
from typing import Literal, get_args

Transport = Literal["pickle", "msgpack"]
Mode = Literal["pickle", "native", "compat", "off"]

DEFAULT_MAX_FRAME = 2**31
DEFAULT_MAX_DEPTH = 256
DEEPEST = 1024

# SGLang's spellings.
_TRUE = ("1", "true", "yes", "y", "on")
_FALSE = ("0", "false", "no", "n", "off")


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _flag(name: str, default: bool = False) -> bool:
    text = _text(name).lower()
    if text and text not in _TRUE and text not in _FALSE:
        raise ValueError(f"{name} must be 1 or 0, not {os.environ[name]!r}")
    return text in _TRUE if text else default


def _number(name: str, default: int) -> int:
    text = _text(name)
    if text and not text.isdecimal():
        raise ValueError(f"{name} must be a whole number, not {text!r}")
    return int(text) if text else default


def uses_pickle(transport: Transport | None = None) -> bool:
    if transport is None:
        return _flag("SGLANG_USE_PICKLE_IPC", default=True)
    if transport not in get_args(Transport):
        raise ValueError(f"transport must be 'pickle' or 'msgpack', not {transport!r}")
    return transport == "pickle"


def mode() -> Mode:
    if uses_pickle():
        return "pickle"
    modes: dict[str, Mode] = {"": "native", "native": "native", "compat": "compat", "off": "off"}
    text = _text("TOKENWIRE")
    if text.lower() not in modes:
        raise ValueError(f"TOKENWIRE must be native, compat or off, not {text!r}")
    return modes[text.lower()]


def allowed_classes() -> list[str]:
    return _text("TOKENWIRE_ALLOW").replace(",", " ").split()


def trusts_pickle() -> bool:
    return _flag("TOKENWIRE_TRUST_PICKLE")


def logs_pickles() -> bool:
    return _flag("SGLANG_LOG_PICKLE_IPC_OBJECTS")


def key_folder() -> str | None:
    """Empty is an error, since it is more likely a slip in a script than a wish for plaintext."""
    folder = os.environ.get("TOKENWIRE_CURVE")
    if folder is not None and not os.path.isdir(folder):
        raise ValueError(f"TOKENWIRE_CURVE must name a key folder, not {folder!r}")
    return folder


def record_folder() -> str:
    return _text("TOKENWIRE_RECORD")


def record_size() -> int:
    return _number("TOKENWIRE_RECORD_SIZE", 2**30)


def max_frame() -> int:
    return _number("TOKENWIRE_MAX_FRAME", DEFAULT_MAX_FRAME)


def max_depth() -> int:
    depth = _number("TOKENWIRE_MAX_DEPTH", DEFAULT_MAX_DEPTH)
    if not 1 <= depth <= DEEPEST:
        raise ValueError(f"TOKENWIRE_MAX_DEPTH must be from 1 to {DEEPEST}, not {depth}")
    return depth


def pool_size() -> int:
    return _number("TOKENWIRE_POOL_SIZE", 2**30)


def native_routers() -> bool:
    """Not while recording, since a native loop's frames pass through no Python socket."""
    return _flag("TOKENWIRE_ROUTERS", default=True) and not record_folder()


def stats_folder() -> str:
    return _text("TOKENWIRE_STATS")
