"""The environment variables, which src/base/settings.c reads. docs/settings.md describes each."""

from typing import Literal

from tokenwire._core import setting

Transport = Literal["pickle", "msgpack"]
Mode = Literal["pickle", "native", "compat", "off"]

DEFAULT_MAX_FRAME = 2**31


def check_transport(transport: Transport | None) -> None:
    if transport not in (None, "msgpack", "pickle"):
        raise ValueError(f"transport must be 'pickle' or 'msgpack', not {transport!r}")


def sends_pickle(transport: Transport | None) -> bool:
    """Outside SGLang, where pickle is never the default."""
    if transport is None:
        return bool(setting("SGLANG_USE_PICKLE_IPC", False))
    check_transport(transport)
    return transport == "pickle"


def mode() -> Mode:
    return "pickle" if setting("SGLANG_USE_PICKLE_IPC") else setting("TOKENWIRE", "native")


def allowed_classes() -> list[str]:
    return str(setting("TOKENWIRE_ALLOW")).replace(",", " ").split()


def trusted_code() -> list[str]:
    return str(setting("TOKENWIRE_TRUST_CODE")).lower().replace(",", " ").split()


def trusts_pickle() -> bool:
    return bool(setting("TOKENWIRE_TRUST_PICKLE"))


def logs_pickles() -> bool:
    return bool(setting("SGLANG_LOG_PICKLE_IPC_OBJECTS"))


def key_folder() -> str | None:
    return str(setting("TOKENWIRE_CURVE")) or None


def record_folder() -> str:
    return str(setting("TOKENWIRE_RECORD"))


def record_size() -> int:
    return int(setting("TOKENWIRE_RECORD_SIZE"))


def max_frame(*default: int) -> int:
    return int(setting("TOKENWIRE_MAX_FRAME", *default))


def max_depth() -> int:
    return int(setting("TOKENWIRE_MAX_DEPTH"))


def uses_link() -> bool:
    return bool(setting("TOKENWIRE_LINK"))


def server_uses_link() -> bool:
    """Not while recording, which stands between SGLang and its sockets."""
    return uses_link() and not record_folder()


def pool_size() -> int:
    return int(setting("TOKENWIRE_POOL_SIZE"))


def native_routers() -> bool:
    """Not while recording, since a native loop's frames pass through no Python socket."""
    return bool(setting("TOKENWIRE_ROUTERS")) and not record_folder()


def native_detokenizer() -> bool:
    """Not while recording, as for the routers."""
    return bool(setting("TOKENWIRE_DETOKENIZER")) and not record_folder()


def native_rows() -> bool:
    return bool(setting("TOKENWIRE_ROWS"))


def native_streams() -> bool:
    return bool(setting("TOKENWIRE_STREAMS"))


def stats_folder() -> str:
    return str(setting("TOKENWIRE_STATS"))
