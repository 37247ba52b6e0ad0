"""libtokenwire's validation and builder beside msgpack-c, which checks no types."""

import statistics
import struct
import subprocess
from collections.abc import Callable
from typing import Any

import msgspec
from sglang.srt.managers import io_struct

from bench import harness, messages

BUILD = harness.ROOT / "build"
FRAMES = 32

CASES: dict[str, dict[str, Any]] = {
    "token batch, 256 rows": {"rows": 256},
    "the same, metrics on every row": {"rows": 256, "metrics": True, "all_stats": True},
    "text batch, 256 rows": {"rows": 256, "text": True},
    "token batch, 256 rows, top-5 logprobs": {"rows": 256, "logprobs": True},
    "token batch, 32 rows": {"rows": 32},
}


def _compile() -> None:
    options = ("-DCMAKE_BUILD_TYPE=Release", "-DTOKENWIRE_BENCH=ON")
    for arguments in (
        ("-S", str(harness.ROOT), "-B", str(BUILD), *options),
        ("--build", str(BUILD), "--target", "validate_bench", "build_bench"),
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)


def _frame(batch: Any) -> bytes:
    for name in ("time_stats", "customized_info"):
        if hasattr(batch, name):
            setattr(batch, name, io_struct.wrap_as_pickle(getattr(batch, name)))
    frame: bytes = io_struct.msgpack_encode(batch)
    return frame


def _uniform_frame(batch: Any) -> bytes:
    """Without what only some rows have, and empty lists: build_bench holds a C array a column."""
    for name in batch.__struct_fields__:
        column = getattr(batch, name)
        if name in ("finished_reasons", "cached_tokens_details"):
            setattr(batch, name, [None] * len(column))
        elif isinstance(column, list) and (
            all(cell == [] for cell in column) or len(set(map(type, column))) > 1
        ):
            setattr(batch, name, None)
    if getattr(batch, "request_stats", None):
        batch.request_stats = [
            msgspec.structs.replace(row, cached_tokens_details=None) for row in batch.request_stats
        ]
    return _frame(batch)


def _measure(program: str, frames: list[bytes]) -> list[str]:
    output = subprocess.run(
        [BUILD / "bench/c" / program, harness.RELEASE],
        input=b"".join(struct.pack("<I", len(frame)) + frame for frame in frames),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    ours, theirs = zip(*(map(float, line.split()) for line in output.splitlines()), strict=True)
    ratios = [slow / fast for fast, slow in zip(ours, theirs, strict=True)]
    return [
        f"{statistics.mean(map(len, frames)):,.0f}",
        f"{statistics.median(theirs) / 1000:.2f}",
        f"{statistics.median(ours) / 1000:.2f}",
        f"{statistics.median(ratios):.1f}x {harness.spread(ratios)}",
    ]


def _frames(transport: str, frame: Callable[[Any], bytes] = _frame) -> dict[str, list[bytes]]:
    harness.select(transport)
    return {
        name: [frame(batch) for batch in messages.batches(count=FRAMES, **case)]
        for name, case in CASES.items()
    }


def _report(title: str, program: str, sides: list[str], cases: dict[str, list[bytes]]) -> None:
    rows = [[name, *_measure(program, frames)] for name, frames in cases.items()]
    harness.print_table(title, ["Message", "bytes", *sides, "ratio"], rows)


def main() -> None:
    _compile()
    stock, native = _frames("stock msgpack"), _frames("tokenwire")
    readers = ["msgpack-c unpack, µs", "tw_decode, µs"]
    _report("Validating a stock frame in C", "validate_bench", readers, stock)
    _report("Validating a native frame in C", "validate_bench", readers, native)
    uniform = _frames("stock msgpack", _uniform_frame)
    _report("Building a frame in C", "build_bench", ["msgpack-c pack, µs", "builder, µs"], uniform)


if __name__ == "__main__":
    main()
