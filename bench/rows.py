"""A scheduler's CPU for one step's output, from `stream_output` to the frame on its socket.

SGLang's own streamer runs on real requests, and sends to another process that reads and drops the
frames. The time is that of the sending process, with ZeroMQ's thread in pickle mode. Each request
gets one token between two steps, which is not counted. A round is 50 steps, so that a whole answer
has one row in it.
"""

import dataclasses
import gc
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zmq
from sglang.srt.managers import io_struct
from sglang.srt.managers.scheduler_components.output_sender import SenderWrapper
from sglang.srt.utils.network import get_zmq_socket

from bench.harness import RELEASE, forked, print_table, ratios, select, summary

HAS_ROWS = not RELEASE.startswith("0.")
if HAS_ROWS:
    from tokenwire.sglang._attach._scenarios import _streamer, _tiny_model

ROUNDS = 9
STEPS = 50
SIZES = (1, 32, 256, 2560)
PEERS = ("pickle", "tokenwire")
TOKEN = 260  # a word of the tiny tokenizer
FIRST_TOKENS = 300  # so that counts are not Python's cached small integers


@dataclasses.dataclass(frozen=True)
class Case:
    title: str
    rows: int
    stream: bool = True
    odd_one: str | None = None
    """What the request in the middle asks for."""
    stop: str | None = None


CASES = [
    *(Case(f"{rows:,} streamed", rows) for rows in SIZES),
    *(Case(f"{rows:,} whole", rows, stream=False) for rows in SIZES),
    *(Case(f"{rows:,} streamed, one with logprobs", rows, True, "logprobs") for rows in SIZES[1:]),
    Case("256 streamed, one with customized_info", 256, True, "customized_info"),
    Case("256 streamed, each with a stop string", 256, stop="\n\n"),
]


def _receive(transport: str, endpoint: str) -> None:
    """It answers a frame that is no batch, which tells the sender that all before it have come."""
    select(transport)
    context = zmq.Context()
    batches = get_zmq_socket(context, zmq.PULL, f"{endpoint}-batches", True)
    answers = context.socket(zmq.PUSH)
    answers.connect(f"{endpoint}-answers")
    rows = 0
    while True:
        message = io_struct.sock_recv(batches)
        if isinstance(message, io_struct.BatchTokenIDOutput):
            rows += len(message.rids)
        else:
            answers.send_json(rows)
            rows = 0


class _Sender:
    def __init__(self, endpoint: str, context: Any) -> None:
        self._answers = context.socket(zmq.PULL)
        self._answers.rcvtimeo = 60_000
        self._answers.bind(f"{endpoint}-answers")
        self._sender = SenderWrapper(
            get_zmq_socket(context, zmq.PUSH, f"{endpoint}-batches", False)
        )
        self._streamer = _streamer.streamer(print, send_to_detokenizer=self._sender)

    def _rows_received(self) -> int:
        self._sender.send_output(io_struct.DetokenizeReleaseReq(rid="end"))
        return int(self._answers.recv_json())

    def time(self, case: Case) -> float:
        """Microseconds of CPU for a step."""
        reqs = _requests(case)
        return_logprob = case.odd_one == "logprobs"
        self._streamer.stream_output(reqs, return_logprob)  # the first rows
        self._rows_received()
        gc.collect(1)
        generating, start = 0.0, time.process_time()
        for _ in range(STEPS):
            generating -= time.thread_time()
            for req in reqs:
                _streamer.generate(req, TOKEN)
            generating += time.thread_time()
            self._streamer.stream_output(reqs, return_logprob)
        took = time.process_time() - start - generating
        if self._rows_received() != case.rows * (STEPS if case.stream else 1):
            raise RuntimeError(f"rows of {case.title} were lost")
        return 1e6 * took / STEPS


def _requests(case: Case) -> list[Any]:
    reqs = []
    for index in range(case.rows):
        odd = case.odd_one if index == case.rows // 2 else None
        req = _streamer.request(
            f"{index:032x}",
            tokenizer=_tiny_model.tokenizer(),
            params={"stop": case.stop},
            stream=case.stream,
            return_logprob=odd == "logprobs",
        )
        if odd == "customized_info":
            req.customized_info = {"score": [0.5] * (FIRST_TOKENS + STEPS)}
        req.output_ids.fromlist([TOKEN] * FIRST_TOKENS)
        if req.return_logprob:
            req.logprob.output_token_logprobs_val = [-0.5] * FIRST_TOKENS
            req.logprob.output_token_logprobs_idx = [TOKEN] * FIRST_TOKENS
        reqs.append(req)
    return reqs


@contextmanager
def _sending(transport: str) -> Iterator[_Sender]:
    select(transport)
    with tempfile.TemporaryDirectory() as folder:
        endpoint = f"ipc://{folder}/step"
        with forked(_receive, transport, endpoint), zmq.Context() as context:
            try:
                yield _Sender(endpoint, context)
            finally:
                context.destroy(linger=0)


def main() -> None:
    if not HAS_ROWS:
        print(f"\nThe scheduler's rows are not native on SGLang {RELEASE}.")
        return
    samples: dict[tuple[str, Case], list[float]] = {}
    with _streamer.scheduler_options():
        gc.freeze()
        for peer in ROUNDS * PEERS:
            with _sending(peer) as sender:
                for case in CASES:
                    samples.setdefault((peer, case), []).append(sender.time(case))
    rows = []
    for case in CASES:
        theirs, ours = (samples[peer, case] for peer in PEERS)
        rows.append(
            [case.title, summary(theirs), summary(ours), summary(ratios(theirs, ours), "x")]
        )
    title = "A step's output, from `stream_output` to the socket, µs of CPU"
    print_table(title, ["requests", *PEERS, "vs pickle"], rows)
