"""The detokenizer of src/sglang/detokenizer, running over the sockets of SGLang's own.

It calls back into Python for three things only: control messages, the beams of a beam search, and
values of a type that C cannot judge. src/sglang/detokenizer/host.h describes those calls.
"""

import importlib
import operator
from array import array
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tokenwire import _core
from tokenwire.sglang import _stage
from tokenwire.sglang._detokenizer import _vocabulary
from tokenwire.sglang._messages._transport import Transport

MANAGER = "sglang.srt.managers.detokenizer_manager"

_GPT_OSS_CALL = 200012  # The token <|call|>, which SGLang's code names by its number.
_BEAM_HAS_STATE, _BEAM_SKIPS_SPECIAL, _BEAM_KEEPS_STOP = 1, 2, 4


def has_headers() -> bool:
    """Whether a request's options come once, in a header. Before 1.0 they are in every row."""
    return hasattr(importlib.import_module(MANAGER), "DetokenizeHeader")


def _plain_ids(ids: Any) -> "array[int]":
    """An id outside the vocabulary decodes as token 0, however large it is."""
    return array("q", (token if 0 <= token < 2**63 else 0 for token in map(operator.index, ids)))


def _plain_finish(reason: Any) -> dict[str, str | int | None]:
    """SGLang trims a stop string if `matched` is a str, and the last token if it is any int."""
    matched = reason.get("matched") if reason else None
    if isinstance(matched, str):
        return {"matched": str.__str__(matched)}
    return {"matched": bool(matched) if isinstance(matched, int) else None}


def _plain_tensor(tensor: Any) -> Any:
    return tensor.numpy().tobytes()


# In the order of `tw_use` in C.
_MAKE_PLAIN: tuple[Callable[[Any], object], ...] = (
    bool,
    list,
    _plain_ids,
    _plain_finish,
    _plain_tensor,
)


class _Callbacks:
    def __init__(self, transport: Transport, manager: Any) -> None:
        self._codec = transport.callbacks.core
        # What is made here may be over the frame limit. The batch then goes on in parts.
        self._unlimited = transport.unlimited.core
        self._manager = manager

    def control(self, frame: bytes) -> None:
        self._manager._request_dispatcher(self._codec.decode(frame))

    def make_plain(self, use: int, frame: bytes) -> bytes:
        return self._unlimited.encode(_MAKE_PLAIN[use](self._codec.decode(frame)))

    def decode_beams(self, frame: bytes, rows: bytes) -> bytes:
        batch = self._unlimited.decode(frame)
        options = {
            "skip_special_tokens": [bool(row & _BEAM_SKIPS_SPECIAL) for row in rows],
            "spaces_between_special_tokens": [True] * len(rows),
            "no_stop_trim": [bool(row & _BEAM_KEEPS_STOP) for row in rows],
        }
        headers = [
            SimpleNamespace(**{name: column[index] for name, column in options.items()})
            if row & _BEAM_HAS_STATE
            else None
            for index, row in enumerate(rows)
        ]
        beams = SimpleNamespace(beam_search_output=batch.beam_search_output, **options)
        importlib.import_module(MANAGER).decode_beam_search_output(
            *((beams, headers) if has_headers() else (beams,)),
            tokenizer=self._manager.tokenizer,
            disable_batch_decode=self._manager.disable_tokenizer_batch_decode,
            trim_matched_stop=self._manager.trim_matched_stop,
        )
        return self._unlimited.encode(batch)


def _vocabulary_of(manager: Any) -> "_core._Vocabulary":
    """The table of tokens, checked against the way in which this manager decodes."""

    def decode(runs: list[list[int]], skips: bool, spaces: bool) -> list[str]:
        if not manager.disable_tokenizer_batch_decode:
            return list(
                manager._grouped_batch_decode(runs, [skips] * len(runs), [spaces] * len(runs))
            )
        options = {"skip_special_tokens": skips, "spaces_between_special_tokens": spaces}
        return [manager.tokenizer.decode(run, **options) for run in runs]

    return _vocabulary.of(manager.tokenizer, manager.vocab_size, decode)


def stage_for(transport: Transport, manager: Any) -> _stage.Stage:
    """A native detokenizer to run in place of the loop of SGLang's `manager`.

    Raises UnknownTokenizerError if the tokenizer cannot be made a table, ValueError if SGLang's
    messages are not ones that C can read and write, and OSError if libzmq is out of reach.
    """

    # Releases differ in which stops they leave in the text, so the manager's own method is asked.
    def keeps(output: object, stop: object) -> bool:
        return bool(manager.trim_matched_stop(output, {"matched": stop}, False))

    vocabulary = _vocabulary_of(manager)
    stop_tokens = (_GPT_OSS_CALL, *getattr(manager, "tool_close_token_ids", ()))
    connect = _stage.connector()
    host = _stage.Host(transport, connect)
    tokenizer = getattr(manager, "send_to_tokenizer", None)
    way_back = _stage.connect_way_back(transport, connect) if tokenizer is None else tokenizer
    return _stage.Stage(
        _core.Detokenizer(
            host.setup(way_back, row_by_row=_stage.wants_single_rows(), release=None),
            host.lend(manager.recv_from_scheduler),
            _Callbacks(transport, manager),
            has_one_tokenizer=tokenizer is not None,
            vocabulary=vocabulary,
            max_states=importlib.import_module(MANAGER).DETOKENIZER_MAX_STATES,
            kept_stop_tokens=array("q", (token for token in stop_tokens if keeps([token], True))),
            ignores_empty_stop=keeps("text", ""),
        )
    )
