"""Formats tokenwire's per-process counters as a table."""

from collections.abc import Iterable
from pathlib import Path

from tokenwire._stats import read_stats

_HEADER = ("process", "sent", "bytes", "received", "bytes", "codec ms", "pickles met")


def traffic_table(stats_dir: Path) -> str | None:
    """One row for each process that used tokenwire, or None if none did."""
    rows = [
        (
            _name(stats.name),
            f"{stats.encoded:,}",
            f"{stats.encoded_bytes:,}",
            f"{stats.decoded:,}",
            f"{stats.decoded_bytes:,}",
            f"{(stats.encode_ns + stats.decode_ns) / 1e6:.2f}",
            f"{stats.pickles:,}",
        )
        for stats in sorted(read_stats(stats_dir), key=lambda stats: stats.pid)
    ]
    return _align([_HEADER, *rows]) if rows else None


def _name(process: str) -> str:
    """SGLang renames every process but the first, which holds the HTTP server and the tokenizer."""
    return "tokenizer" if process == "launch_server" else process


def _align(rows: list[tuple[str, ...]]) -> str:
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))

    def line(name: str, numbers: Iterable[str]) -> str:
        return "  ".join([name.ljust(name_width), *map(str.rjust, numbers, widths)])

    return "\n".join(line(row[0], row[1:]) for row in rows)
