"""Puts faults into each process of a server, for the requests whose ids ask for them.

| Id                    | Fault                                                        |
|-----------------------|--------------------------------------------------------------|
| cut-NAME-...          | a frame of the message NAME that holds only it is cut short  |
| layout-NAME-...       | such a frame has another fingerprint                         |
| rank-...              | its frame for the other ranks is cut short                   |

A request that asks for the logprob of a token of `ROW_VALUES` gets that `customized_info`.
Schedulers have a frame limit that no other process has.
"""

import dataclasses
import multiprocessing.process
import os
from unittest import mock

import _tokenwire_hook

# Enough for the image of the warm-up request, which comes before any link.
SCHEDULER_LIMIT = 100_000


@dataclasses.dataclass
class Unlisted:
    score: float


ROW_VALUES = {6: Unlisted(0.5), 7: "x" * SCHEDULER_LIMIT}


def damage_frames(_):
    from tokenwire import _core
    from tokenwire.sglang._messages import _transport
    from tokenwire.sglang._scheduler import _ranks

    def only(frame, fault):
        name, subjects = _core.subjects_of(frame)
        return subjects and all(rid.startswith(fault.format(name)) for rid, _ in subjects)

    def damaged(frame):
        if only(frame, "cut-{}-"):
            return frame[:-1]
        if only(frame, "layout-{}-"):
            at = frame.index(b"\xd7T") + 9
            return frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :]
        return frame

    def is_text(frame):
        """C may have sent it, so it is damaged as it is read."""
        return _core.subjects_of(frame)[0] == "BatchStrOutput"

    def send_frame(socket, frame, flags, send=_transport.send_frame):
        return send(socket, frame if is_text(frame) else damaged(frame), flags)

    def read(self, socket, frame, read=_transport.Transport._read):
        return read(self, socket, damaged(frame) if is_text(frame) else frame)

    def encode(self, *args, encoder_of=_ranks.Ranks._encode.func):
        frame = encoder_of(self)(*args)
        return frame[:-1] if only(frame, "rank-") and b"AbortReq" not in frame else frame

    _transport.send_frame, _ranks.Ranks._encode = send_frame, encode
    _transport.Transport._read = read


def add_row_values(module):
    forward = module.Sampler.forward

    def with_values(self, output, info, return_logprob, top_nums, asked, *args, **kwargs):
        tokens = forward(self, output, info, return_logprob, top_nums, asked, *args, **kwargs)
        values = [ROW_VALUES.get(ids[0]) if ids else None for ids in asked or ()]
        if any(values):
            output.customized_info = {"extra": values}
        return tokens

    module.Sampler.forward = with_values


def start(process, start=multiprocessing.process.BaseProcess.start):
    is_scheduler = "scheduler" in getattr(process._target, "__name__", "")
    limit = {"TOKENWIRE_MAX_FRAME": str(SCHEDULER_LIMIT)} if is_scheduler else {}
    with mock.patch.dict(os.environ, limit):
        start(process)


_tokenwire_hook.after_import("sglang.srt.utils.watchdog", damage_frames)
_tokenwire_hook.after_import("sglang.srt.layers.sampler", add_row_values)
multiprocessing.process.BaseProcess.start = start
