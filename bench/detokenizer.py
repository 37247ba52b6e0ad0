"""Step to text: from a scheduler's `sock_send` to the tokenizer manager's `sock_recv`.

Between them is SGLang's own detokenizer process, with GPT-2's tokenizer. One other process sends a
step, and receives its text, on the sockets that SGLang would open. Each transport has such a pair,
and they take the same steps by turns; their texts must be the same. A round's time is its median
step's. The CPU is that of the detokenizer's whole process, with its receiving, sending and waking.
Hugging Face's DecodeStream does less: it is called in a loop, on tokens that are at hand.
"""

import contextlib
import gc
import multiprocessing
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, NamedTuple

import zmq
from sglang.srt.managers import detokenizer_manager, io_struct
from sglang.srt.utils.network import get_zmq_socket
from tokenizers.decoders import DecodeStream

from bench import answers
from bench.harness import (
    COMPARED,
    TRANSPORTS,
    compare,
    cpu_seconds,
    forked,
    print_table,
    ratios,
    select,
    summary,
)
from tokenwire.sglang._attach._scenarios import _steps as steps

ROUNDS = 9
STEPS = {256: 100, 32: 300, 1: 600}  # in a round, by their rows
LONG_TOKENS, LONG_WIDTH = 100_000, 50
_PATIENCE_S = 60


class Round(NamedTuple):
    step_us: float
    cpu_us: float  # for each row
    digest: int  # of the texts


def _detokenize(transport: str, ports: Any) -> None:
    select(transport)
    arguments = answers.server_args()
    arguments.resolve_once()
    detokenizer_manager.run_detokenizer_process(arguments, ports)


def _drive(transport: str, ports: Any, pid: int, rounds: list[list[Any]], pipe: Connection) -> None:
    select(transport)
    context = zmq.Context(2)
    push = get_zmq_socket(context, zmq.PUSH, ports.detokenizer_ipc_name, False)
    pull = get_zmq_socket(context, zmq.PULL, ports.tokenizer_ipc_name, True)
    io_struct.sock_send(push, io_struct.FreezeGCReq())  # as a server does once it is up
    while True:
        batches = rounds[pipe.recv()]
        times, texts = [], []
        cpu = cpu_seconds(pid)
        for batch in batches:
            start = time.perf_counter()
            io_struct.sock_send(push, batch)
            output = io_struct.sock_recv(pull)
            times.append(time.perf_counter() - start)
            texts.append(output.output_strs)
        cpu = cpu_seconds(pid) - cpu
        digest = zlib.crc32(repr(texts).encode())
        pipe.send(Round(1e6 * statistics.median(times), 1e6 * cpu / sum(map(len, texts)), digest))


@contextlib.contextmanager
def _pair(transport: str, rounds: list[list[Any]]) -> Iterator[Callable[[int], Round]]:
    """Yields a function that plays the round of an index."""
    ours, theirs = multiprocessing.Pipe()

    def play(index: int) -> Round:
        ours.send(index)
        if not ours.poll(_PATIENCE_S):
            raise SystemExit(f"the detokenizer does not answer on {transport}")
        result: Round = ours.recv()
        return result

    with tempfile.TemporaryDirectory() as folder:
        ports = SimpleNamespace(
            detokenizer_ipc_name=f"ipc://{folder}/steps", tokenizer_ipc_name=f"ipc://{folder}/text"
        )
        with (
            forked(_detokenize, transport, ports) as pid,
            forked(_drive, transport, ports, pid, rounds, theirs),
        ):
            yield play


def _decode_stream_us(batches: list[Any], streams: dict[str, Any]) -> float:
    """CPU for each row, less that of finding the row's stream."""
    tokenizer = answers.tokenizer()
    rows = [
        (streams.setdefault(rid, DecodeStream(skip_special_tokens=True)).step, token)
        for batch in batches
        for rid, token in zip(batch.rids, steps.new_tokens(batch), strict=True)
    ]
    start = time.process_time()
    for step, token in rows:
        step(tokenizer, token)
    return 1e6 * (time.process_time() - start) / len(rows)


def _in_rounds(batches: list[Any]) -> list[list[Any]]:
    size = len(batches) // (1 + ROUNDS)
    return [batches[start : start + size] for start in range(0, len(batches), size)]


def _measure(works: list[list[list[Any]]]) -> Iterator[list[list[Round]]]:
    """For each work, the rounds of each transport after the first, which warms up."""
    rounds = [batches for work in works for batches in work]
    gc.freeze()  # or each fork would copy the heap at its first full collection
    with contextlib.ExitStack() as stack:
        players = [stack.enter_context(_pair(transport, rounds)) for transport in TRANSPORTS]
        for first in range(0, len(rounds), 1 + ROUNDS):
            played = [[play(first + i) for play in players] for i in range(1 + ROUNDS)]
            if any(len({result.digest for result in results}) > 1 for results in played):
                raise SystemExit("the transports' texts differ")
            yield [[*each] for each in zip(*played[1:], strict=True)]


def main() -> None:
    works = [_in_rounds(answers.batches(rows, (1 + ROUNDS) * n)) for rows, n in STEPS.items()]
    long = _in_rounds(answers.long_answer(LONG_TOKENS // LONG_WIDTH, LONG_WIDTH))
    measured = _measure([*works, long])

    times, cpus = [], []
    for rows, work, results in zip(STEPS, works, measured, strict=False):
        streams: dict[str, Any] = {}
        _, *peer = (_decode_stream_us(batches, streams) for batches in work)
        title = f"{rows} row{'s' * (rows > 1)}"
        times.append([title, *compare([[r.step_us for r in each] for each in results])])
        cpu = [[r.cpu_us for r in each] for each in results]
        cpus.append([title, *compare(cpu), summary(peer), summary(ratios(peer, cpu[-1]), "x")])

    (results,) = measured
    for title, part in (("10,000 to 40,000", slice(3)), ("70,000 to 100,000", slice(-3, None))):
        took = [[r.step_us for r in each[part]] for each in results]
        times.append([f"1 row of {LONG_WIDTH} tokens, at {title} of an answer", *compare(took)])
    print_table("Step to text, µs", ["step", *COMPARED], times)
    header = ["step", *COMPARED, "DecodeStream", "vs DecodeStream"]
    print_table("The detokenizer's CPU µs for each row", header, cpus)
