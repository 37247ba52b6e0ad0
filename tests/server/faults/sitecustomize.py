"""Puts faults into each process of a server, for the requests whose ids ask for them.

| Id                    | Fault                                                        |
|-----------------------|--------------------------------------------------------------|
| cut-NAME-...          | a frame of the message NAME that holds only it is cut short  |
| layout-NAME-...       | such a frame has another fingerprint                         |
| late-NAME-...         | its third frame of that message is cut short                 |
| later-NAME-...        | its 40th is, by when C writes the stream's events            |
| refused-...           | it holds a value that the tokenizer manager cannot send      |
| rank-...              | its frame for the other ranks is cut short                   |

A request that asks for the logprob of a token of `ROW_VALUES` gets that `customized_info`.
On any route, the header `X-Test-Id` sets a request's id, and makes its answer endless.
While the file `lose` in the server's TMPDIR holds "NAME TIMES ANYTHING", each process cuts short
the first TIMES frames of the message NAME that it reads.
A chat whose `user` is `kimi-k3` is answered in that model's format.
Schedulers have a frame limit that no other process has.
"""

import collections
import dataclasses
import multiprocessing.process
import os
import tempfile
from pathlib import Path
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
    from tokenwire.sglang._scheduler import _steps

    def only(frame, fault):
        name, requests = _core.requests_in(frame)
        return requests and all(rid.startswith(fault.format(name)) for rid, _ in requests)

    seen = collections.Counter()

    def count(key):
        seen[key] += 1
        return seen[key]

    def is_to_be_lost(frame):
        file = Path(tempfile.gettempdir(), "lose")
        order = file.read_text() if file.exists() else "- 0"
        name, times, *_ = order.split()
        return _core.requests_in(frame)[0] == name and count(order) <= int(times)

    def damaged(frame):
        late = (n for fault, n in (("late-{}-", 3), ("later-{}-", 40)) if only(frame, fault))
        is_late = any(count(str(_core.requests_in(frame))) == number for number in late)
        if is_late or only(frame, "cut-{}-"):
            return frame[:-1]
        if only(frame, "layout-{}-"):
            at = frame.index(b"\xd7T") + 9
            return frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :]
        return frame

    def is_text(frame):
        """C may have sent it, so it is damaged as it is read."""
        return _core.requests_in(frame)[0] == "BatchStrOutput"

    def send_frame(socket, frame, flags, send=_transport.send_frame):
        return send(socket, frame if is_text(frame) else damaged(frame), flags)

    def read(self, socket, frame, read=_transport.Transport._read):
        frame = frame[:-1] if is_to_be_lost(frame) else frame
        return read(self, socket, damaged(frame) if is_text(frame) else frame)

    def encode(self, *args, encoder_of=_steps.StepCodec.encode.func):
        frame = encoder_of(self)(*args)
        return frame[:-1] if only(frame, "rank-") and b"AbortReq" not in frame else frame

    _transport.send_frame, _steps.StepCodec.encode = send_frame, encode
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


def take_ids_from_headers(_):
    from sglang.srt.managers.tokenizer_manager import TokenizerManager

    generate = TokenizerManager.generate_request

    def generate_request(self, obj, request=None):
        if rid := request and request.headers.get("X-Test-Id"):
            obj.rid = rid
            obj.sampling_params |= {"ignore_eos": True, "max_new_tokens": 8000}
            if rid.startswith("refused-"):
                obj.session_params = {"replace": Unlisted(0.5)}
        return generate(self, obj, request)

    TokenizerManager.generate_request = generate_request


def answer_as_kimi_k3(module):
    usual = getattr(module, "OPENAI_CHAT_WIRE", None)

    def new_response(request, *, created):
        if request.user != "kimi-k3":
            return usual
        from sglang.srt.entrypoints.openai.kimi_k3_wire import KimiK3WireResponse

        return KimiK3WireResponse(created=created, tokenizer=None)

    if usual is not None:
        usual.new_response = new_response


def start(process, start=multiprocessing.process.BaseProcess.start):
    is_scheduler = "scheduler" in getattr(process._target, "__name__", "")
    limit = {"TOKENWIRE_MAX_FRAME": str(SCHEDULER_LIMIT)} if is_scheduler else {}
    with mock.patch.dict(os.environ, limit):
        start(process)


_tokenwire_hook.after_import("sglang.srt.utils.watchdog", damage_frames)
_tokenwire_hook.after_import("sglang.srt.layers.sampler", add_row_values)
_tokenwire_hook.after_import("sglang.srt.entrypoints.openai.serving_base", take_ids_from_headers)
_tokenwire_hook.after_import(
    "sglang.srt.entrypoints.openai.chat_encoding_adapters", answer_as_kimi_k3
)
multiprocessing.process.BaseProcess.start = start
