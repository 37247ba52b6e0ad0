"""A scheduler's steps over requests of every kind, through SGLang's streamer and through ours."""

import array
import itertools
import os
import random
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from sglang.srt.managers import io_struct, req_types
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components.output_streamer import SchedulerOutputStreamer

from tokenwire import _stats
from tokenwire.sglang._attach._scenarios import _streamer, _tiny_model
from tokenwire.sglang._attach._scenarios._compare import DifferenceError, expect_same, plain
from tokenwire.sglang._attach._scenarios._wiring import in_mode

_STEPS = 60
_SLOTS = 12
_WHOLE_INTERVAL = 50  # tokens, after which SGLang sends a row of an answer that is not streamed
_WORDS = " the sea and of is"
_STOPS = ([" the sea"], " of of", ["", " is the", "x"])
_RARE_OPTIONS = (
    {"return_logprob": True},
    {"return_sampling_mask": True},
    {"return_hidden_states": True},
    {"return_hidden_states": "last"},
    {"return_routed_experts": True},
    {"return_indexer_topk": True},
    {"input_embeds": [[0.5]]},  # a retraction then discards the request's tokens
)
_COUNTS = ("cached_tokens", "cached_tokens_device", "cached_tokens_host", "cached_tokens_storage")
_SPEC_COUNTS = ("verify_ct", "num_correct_drafts", "num_block_accept_tokens", "num_cap_tokens")


class _OtherReq(Req):  # type: ignore[misc]
    def finished(self) -> bool:
        return bool(super().finished())


class _Streamer(SchedulerOutputStreamer):  # type: ignore[misc]
    """It overrides what SGLang offers to subclasses."""

    has_additional_customized_info = True

    def build_additional_customized_info(self, reqs: list[Any]) -> dict[str, list[Any]]:
        return {"rid": [[req.rid] for req in reqs]}

    def is_request_level_customized_info_key(self, key: str) -> bool:
        return key == "once"


def rows(seed: int) -> None:
    with mock.patch.dict(os.environ, TOKENWIRE_ROWS="0"), in_mode("native"):
        theirs = list(_servers(seed))
    with in_mode("native"):
        ours = list(_servers(seed))
        if (state := _stats.own().parts.get("rows")) != _stats.NATIVE:
            raise DifferenceError(f"the rows stayed in Python: {state}")
    for (step, own), (_, other) in zip(ours, theirs, strict=True):
        expect_same(own, other, step)


def _servers(seed: int) -> Iterator[tuple[str, Any]]:
    """What each step sends and leaves on the requests, in a server of each kind."""
    rng = random.Random(seed)
    for receiver, is_speculative in itertools.product(_streamer.RECEIVERS, (False, True)):
        with _streamer.scheduler_options(
            stream_interval=rng.choice((1, 1, 3)), enable_hierarchical_cache=is_speculative
        ):
            scheduler = _Scheduler(rng, receiver, is_speculative)
            for step in range(_STEPS):
                yield f"step {step} of batches for {receiver}", scheduler.step()


class _Scheduler:
    def __init__(self, rng: random.Random, receiver: str, is_speculative: bool) -> None:
        self._rng, self._is_speculative = rng, is_speculative
        self._sent: list[Any] = []
        self._words = _tiny_model.tokenizer().encode(_WORDS, add_special_tokens=False)
        self._serials = itertools.count()
        self._reqs: list[Any] = []
        is_subclass = receiver != "RUST" and rng.random() < 0.5
        self._streamer = _streamer.streamer(
            self._send,
            receiver,
            is_speculative=is_speculative,
            cls=_Streamer if is_subclass else SchedulerOutputStreamer,
        )

    def step(self) -> dict[str, Any]:
        rng, reqs = self._rng, self._reqs
        while len(reqs) < _SLOTS:
            reqs.insert(rng.randint(0, len(reqs)), self._new_request())
        for req in reqs:
            if not req.finished():
                self._advance(req)

        self._sent = []
        return_logprob = any(req.return_logprob for req in reqs) != self._rarely()
        if self._rarely():
            self._streamer._stream_output_generation([], return_logprob, is_idle_batch=True)
        self._streamer.defer_outputs = self._rarely()
        self._streamer.stream_output(
            reqs + reqs[:1] * self._rarely(),
            return_logprob,
            rng.choice(reqs) if self._rarely(0.2) else None,
        )
        # A finished request may stay for one more step, as it does when steps overlap.
        self._reqs = [req for req in reqs if not req.finished() or self._rarely(0.3)]
        return {"batches": self._sent, **{req.rid: _state(req) for req in reqs}}

    def _rarely(self, chance: float = 0.04) -> bool:
        return self._rng.random() < chance

    def _send(self, batch: Any, *for_rust: Any) -> None:
        frame = None if for_rust else io_struct.msgpack_encode(batch)
        self._sent.append({"fields": plain(batch), "extras": plain(for_rust), "frame": frame})

    def _new_request(self) -> Any:
        rng = self._rng
        options: dict[str, Any] = {"stream": rng.choice((True, True, True, False, None, 1))}
        for option in _RARE_OPTIONS:
            options |= option if self._rarely() else {}
        req = _streamer.request(
            f"r{next(self._serials)}",
            prompt_tokens=rng.randint(1, 9),
            tokenizer=_tiny_model.tokenizer(),
            params={
                "stream_interval": rng.choice((None, None, None, 0, 1, 2, 5)),
                "stop": rng.choice(_STOPS) if self._rarely(0.2) else None,
            },
            cls=_OtherReq if self._rarely() else Req,
            http_worker_ipc=rng.choice((None, "ipc://one", "ipc://two")),
            **options,
        )
        for name in _COUNTS:
            setattr(req, name, rng.choice((0, 1, 300)))
        req.defer_output = self._rarely(0.2)
        if not req.stream:  # it starts near a row, since the scenario is short
            for token in range(rng.choice((0, *range(_WHOLE_INTERVAL - 4, _WHOLE_INTERVAL)))):
                self._generate(req, token)
        self._make_unusual(req)
        return req

    def _make_unusual(self, req: Any) -> None:
        if req.return_logprob:
            req.logprob.input_token_logprobs_val = [None, -1.5]
            req.logprob.input_token_logprobs_idx = [0, 1]
        if self._rarely(0.08):
            keys = self._rng.sample(("each", "once", "none"), 2)
            req.customized_info = {key: None if key == "none" else [*range(99)] for key in keys}
        if self._rarely():
            best = SimpleNamespace(tokens=[7], matched_token=None, cum_logprob=-1.0, beam_score=0.5)
            leader = self._rng.choice((req, None))
            req.beam_group = SimpleNamespace(leader=leader, final_results=[best], num_return=1)
        if self._rarely(0.1):
            req.multimodal_inputs = SimpleNamespace(compute_mm_token_counts=lambda: (5, 6, 7))
        if self._rarely():
            req.output_ids = self._rng.choice((list, _Tokens.of))(req.output_ids)
        if self._rarely():  # the attributes that follow it are then at other positions
            req.__dict__ = {"first": 1, **vars(req)}

    def _generate(self, req: Any, token: int) -> None:
        _streamer.generate(req, token)
        req.reasoning_tokens += self._rng.choice((0, 1, 2))
        if req.return_sampling_mask:
            req.sampling_mask_rows.append(np.array([token], np.int32), np.zeros(1, np.float32))
        if req.return_hidden_states:
            req.hidden_states.append([token / 2])
        if req.return_routed_experts or req.return_indexer_topk:
            req.routed_experts, req.indexer_topk = torch.tensor([token]), torch.tensor([-token])

    def _advance(self, req: Any) -> None:
        rng = self._rng
        for _ in range(rng.choice((0, 1, 2, 4) if self._is_speculative else (0, 1, 1, 1, 1))):
            self._generate(req, rng.choice(self._words))
        if self._is_speculative:
            for name in _SPEC_COUNTS:
                vars(req)[f"spec_{name}"] += rng.randint(1, 3)
            req.update_spec_correct_drafts_histogram(rng.randrange(4))
            req.update_spec_cap_lens_histogram(rng.randrange(3))

        req.is_retracted = False
        if self._rarely():
            req.reset_for_retract()
        if self._rarely(0.02):
            req.finished_len = rng.randint(0, len(req.output_ids))
        if self._rarely(0.07):
            reasons = req_types.FINISH_LENGTH(9), req_types.FINISH_MATCHED_STR("x")
            req.finished_reason = rng.choice((*reasons, req_types.FINISH_ABORT()))


class _Tokens(array.array):  # type: ignore[type-arg]
    @classmethod
    def of(cls, tokens: Any) -> "_Tokens":
        return cls("q", tokens)


def _state(req: Any) -> dict[str, Any]:
    """The attributes that are numbers, flags, text or None, with their types, and the tokens."""
    simple = (int, bool, str, type(None))
    state = {name: (type(v), v) for name, v in vars(req).items() if type(v) in simple}
    return state | {"output_ids": list(req.output_ids)}
