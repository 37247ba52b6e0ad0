"""Counters of a process's traffic, in a file that stays current even if the process is killed."""

import dataclasses
import mmap
import os
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ENCODED, ENCODED_BYTES, ENCODE_NS, DECODED, DECODED_BYTES, DECODE_NS = range(6)
PICKLES, DROPPED, FAILED = range(6, 9)

_FILE = struct.Struct("10Q Q 16s 160s")  # the counters, the pid, the mode and the title


@dataclasses.dataclass(frozen=True)
class Counts:
    """In the order of src/base/counters.h."""

    encoded: int
    encoded_bytes: int
    encode_ns: int
    decoded: int
    decoded_bytes: int
    decode_ns: int
    pickles: int
    dropped: int
    failed: int
    unrouted: int


@dataclasses.dataclass(frozen=True)
class ProcessStats(Counts):
    pid: int
    mode: str
    title: str


def read_stats(folder: str | os.PathLike[str]) -> list[ProcessStats]:
    """The counters of each process that has used the folder as `TOKENWIRE_STATS`, by pid."""

    def read(path: Path) -> ProcessStats:
        fields: list[Any] = [
            field.rstrip(b"\0").decode(errors="replace") if isinstance(field, bytes) else field
            for field in _FILE.unpack(path.read_bytes())
        ]
        return ProcessStats(*fields)

    return sorted(map(read, Path(folder).glob("*.counters")), key=lambda stats: stats.pid)


class Counters:
    """With no folder they are kept in memory, and frames are not counted or timed."""

    def __init__(self, folder: str, mode: str) -> None:
        self._folder = folder
        self._mode = mode
        self._values: memoryview | None = None
        if folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
            os.register_at_fork(after_in_child=lambda: setattr(self, "_values", None))

    @property
    def values(self) -> memoryview:
        # Opened at the first message, by when SGLang has given the process its title.
        if self._values is None:
            self._values = memoryview(self._open()).cast("Q")
        return self._values

    def _open(self) -> mmap.mmap | bytearray:
        if not self._folder:
            return bytearray(_FILE.size)
        title = Path("/proc/self/cmdline").read_bytes().replace(b"\0", b" ").strip()
        path = Path(self._folder, f"{os.getpid()}.new")
        with path.open("w+b", buffering=0) as file:
            file.write(_FILE.pack(*[0] * 10, os.getpid(), self._mode.encode(), title))
            path.rename(path.with_suffix(".counters"))
            return mmap.mmap(file.fileno(), _FILE.size)

    def _add_frame(self, first: int, size: int, start_ns: int) -> None:
        elapsed = time.perf_counter_ns() - start_ns
        values = self.values
        values[first] += 1
        values[first + 1] += size
        values[first + 2] += elapsed

    def meter_encode(self, encode: Callable[..., bytes]) -> Callable[..., bytes]:
        def metered(*args: Any) -> bytes:
            start = time.perf_counter_ns()
            frame = encode(*args)
            self._add_frame(ENCODED, len(frame), start)
            return frame

        return metered if self._folder else encode

    def meter_decode(self, decode: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def metered(frame: Any) -> Any:
            start = time.perf_counter_ns()
            message = decode(frame)
            self._add_frame(DECODED, len(frame), start)
            return message

        return metered if self._folder else decode
