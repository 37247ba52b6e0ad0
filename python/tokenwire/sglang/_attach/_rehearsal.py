"""Does to SGLang what a server's processes would, for `tokenwire doctor`.

It imports every module that the manifest changes, which makes the changes. Then it runs our part of
each constructor. SGLang's own part needs a model and a GPU, so a stand-in takes its place: it gives
the object a mock for each attribute that the class's source sets, and SGLang's real dispatcher.
"""

import dataclasses
import importlib
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

import _tokenwire_hook
from tokenwire.sglang._attach._changes import AttachError, Constructor
from tokenwire.sglang._attach._entries import Entry
from tokenwire.sglang._attach._manifest import MANIFEST, PARTS
from tokenwire.sglang._attach._survey import Survey


class _StandInError(Exception):
    """SGLang's own code would not run on the mocks, which says nothing about a server."""


def rehearse(survey: Survey) -> Iterator[str]:
    """Yields a sentence for each step that cannot be tried here. Raises AttachError."""
    parts = (part for part in PARTS if not survey.why_not(part))
    entries = {entry for part in parts for entry in survey.entries(part)}
    failed = set()
    for entry in filter(entries.__contains__, MANIFEST):
        if (name := survey.module_of(entry)) in failed:
            continue
        try:
            module = importlib.import_module(name)
        except AttachError:
            raise
        except Exception as error:  # such as for want of a GPU's driver, while an image is built
            failed.add(name)
            yield f"{name} cannot be imported here ({type(error).__name__}: {error})"
            continue
        try:
            if isinstance(entry.change, Constructor):
                _construct(survey, entry, entry.change, module)
        except _StandInError as error:
            yield f"{entry.name} cannot be run without a server ({error})"


def _construct(survey: Survey, entry: Entry, constructor: Constructor, module: Any) -> None:
    from tokenwire.sglang._attach._scenarios._stand_ins import server_options

    name = entry.name.partition(".")[0]
    definition = survey.source.find(module.__name__, name)
    assert definition
    attributes = set(survey.source.attributes(definition))

    def stand_in(self: Any, port_args: Any) -> None:
        vars(self).update({attribute: mock.MagicMock() for attribute in attributes})
        vars(self)["server_args"] = mock.MagicMock(pp_size=1, dp_size=1)
        try:
            with server_options():
                getattr(self, "init_request_dispatcher", lambda: None)()
        except Exception as error:
            raise _StandInError(f"{type(error).__name__}: {error}") from None

    transport = importlib.import_module(_tokenwire_hook.IO_STRUCT)._tokenwire
    with tempfile.TemporaryDirectory() as folder:
        made = object.__new__(getattr(module, name))
        constructor.construct(transport, stand_in, made, _port_args(folder))


def _port_args(folder: str) -> Any:
    cls = importlib.import_module("sglang.srt.server_args").PortArgs
    made = object.__new__(cls)
    for field in dataclasses.fields(cls):
        object.__setattr__(made, field.name, f"ipc://{folder}/{field.name}")
    return made
