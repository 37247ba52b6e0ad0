"""Turning the plugin on and off."""

import importlib
import logging
import os
import sys
import threading
from types import ModuleType

import _tokenwire_hook
from tokenwire import _settings, _stats
from tokenwire.sglang._attach import _processes, _status
from tokenwire.sglang._detokenizer import _loop
from tokenwire.sglang._messages import _curve, _hops, _io_struct, _recording
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._monitoring import _metrics
from tokenwire.sglang._patches import Patches
from tokenwire.sglang._routers import _loops
from tokenwire.sglang._scheduler import _ranks

logger = logging.getLogger("tokenwire")

_lock = threading.RLock()
_patches = Patches()
_installed_for: dict[str, str] | None = None  # the settings that the patches were made under


def _current_settings() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("TOKENWIRE") or name == "SGLANG_USE_PICKLE_IPC"
    }


def install() -> str:
    """Put SGLang on the transport that the environment now selects, and return the mode's name.

    The start-up hook calls this in every process. By hand it is safe to repeat, and to call before
    or after SGLang is imported. It raises if a setting is invalid, or if this release of SGLang
    lacks the functions that tokenwire replaces.
    """
    global _installed_for
    mode = _settings.mode()
    active = mode in ("native", "compat") or _settings.record_folder() or _settings.key_folder()
    if not active and _tokenwire_hook.IO_STRUCT not in sys.modules:
        return mode
    io_struct = importlib.import_module(_tokenwire_hook.IO_STRUCT)  # which may call this again

    with _lock:
        if _installed_for != _current_settings():
            _patches.undo()
            _stats.stop()
            _installed_for = None
            try:
                _protect()
                _apply(io_struct, mode)
                if active or mode == "off":
                    _status.announce_at_launch(_patches)
                if _settings.record_folder():
                    _recording.replace(io_struct, _patches)
            except BaseException:
                _patches.undo()
                raise
            _installed_for = _current_settings()
    return mode


def _protect() -> None:
    if _settings.key_folder() is None:
        return
    if not _tokenwire_hook.started:
        raise RuntimeError(
            "TOKENWIRE_CURVE: tokenwire.pth did not run, so processes that SGLang starts would not "
            "be protected; install the package into the environment's site-packages"
        )
    _curve.replace(_patches)


def _apply(io_struct: ModuleType, mode: _settings.Mode) -> None:
    if mode == "pickle":
        return
    if mode != "off":
        _io_struct.check(io_struct)
    _patches.set(io_struct, "_USE_PICKLE_IPC", False)
    if mode == "off":
        return

    _stats.start(mode, _settings.stats_folder())
    _stats.observe(_metrics.export)
    transport = Transport(io_struct, mode)
    _io_struct.replace(io_struct, transport, _patches)
    _processes.replace(transport, _patches)
    _hops.replace(transport, _patches)
    if mode == "native":
        _ranks.replace(transport, _patches)
    if _settings.native_routers() and mode == "native":
        _loops.replace(transport, _patches)
    if _settings.native_detokenizer() and mode == "native":
        _loop.replace(transport, _patches)
    if not _tokenwire_hook.started:
        logger.warning(
            "tokenwire.pth did not run, so processes that SGLang starts will not use tokenwire; "
            "install the package into the environment's site-packages"
        )
