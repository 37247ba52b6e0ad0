"""libtokenwire's validation beside msgpack-c's unpack, which checks no types, on stock frames."""

import importlib.metadata
import statistics
import struct
import subprocess
from pathlib import Path
from typing import Any

from sglang.srt.managers import io_struct

from bench import harness, messages

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build"
FRAMES = 32

CASES: dict[str, dict[str, Any]] = {
    "token batch, 256 rows": {"rows": 256},
    "token batch, 256 rows, metrics on": {"rows": 256, "metrics": True},
    "text batch, 256 rows": {"rows": 256, "text": True},
    "token batch, 256 rows, top-5 logprobs": {"rows": 256, "logprobs": True},
    "token batch, 32 rows": {"rows": 32},
}


def _build() -> Path:
    options = ("-DCMAKE_BUILD_TYPE=Release", "-DTOKENWIRE_BENCH=ON")
    for arguments in (
        ("-S", str(ROOT), "-B", str(BUILD), *options),
        ("--build", str(BUILD), "--target", "validate_bench"),
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    return BUILD / "bench/c/validate_bench"


def _stock_frame(batch: Any) -> bytes:
    for name in ("time_stats", "customized_info"):
        if hasattr(batch, name):
            setattr(batch, name, io_struct.wrap_as_pickle(getattr(batch, name)))
    frame: bytes = io_struct.msgpack_encode(batch)
    return frame


def _measure(program: Path, frames: list[bytes]) -> list[str]:
    output = subprocess.run(
        [program, importlib.metadata.version("sglang")],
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


def main() -> None:
    program = _build()
    harness.select("stock msgpack")
    rows = []
    for name, case in CASES.items():
        frames = [_stock_frame(batch) for batch in messages.batches(count=FRAMES, **case)]
        rows.append([name, *_measure(program, frames)])
    header = ["Message", "bytes", "msgpack-c unpack, µs", "tw_decode, µs", "ratio"]
    harness.print_table("Validating a frame in C", header, rows)


if __name__ == "__main__":
    main()
