"""This process's counters and state, in the record that src/base/stats.h describes.

Counting is always on. Once `publish` has been called, other processes can read the record, and a
thread brings its levels up to date each second.
"""

import collections
import dataclasses
import logging
import os
import re
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from tokenwire import _core

logger = logging.getLogger("tokenwire")

Cause = Literal["encode", "decode", "delivery"]
Level = Literal["queued_bytes", "pool_used_bytes", "pool_size_bytes"]
# The parts of a server that can be native. This is their only list: a record holds their names.
Part = Literal[
    "link",
    "pool",
    "ranks",
    "rows",
    "routers",
    "detokenizer",
    "streams",
    "parsers",
    "admission",
    "statistics",
    "wrappers",
    "embeddings",
    "route_errors",
]

NATIVE = "native"
NOT_NEEDED = "not needed"
PERIOD_S = 1.0

meter_encode = _core.meter_encode
meter_decode = _core.meter_decode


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
    unrouted: int
    linked: int
    pooled_bytes: int
    dropped_encode: int
    dropped_decode: int
    dropped_delivery: int
    failed_encode: int
    failed_decode: int
    failed_delivery: int

    @property
    def dropped(self) -> int:
        return self.dropped_encode + self.dropped_decode + self.dropped_delivery

    @property
    def failed(self) -> int:
        return self.failed_encode + self.failed_decode + self.failed_delivery


@dataclasses.dataclass(frozen=True)
class ProcessStats(Counts):
    """In the order of src/base/stats.h."""

    queued_bytes: int
    pool_used_bytes: int
    pool_size_bytes: int
    pid: int
    magic: str
    mode: str
    name: str
    parts: dict[Part, str]  # those that it has reported: NATIVE, NOT_NEEDED or why not native
    queues: dict[int, int]  # bytes that it has sent and that wait, by the pid of their receiver
    native_events: int = 0
    python_events: int = 0
    """These count the steps of streamed answers, by whether C or Python wrote them."""


_TEXT_SIZES = {"magic": 8, "mode": 16, "name": 64}
_NAMES = [field.name for field in dataclasses.fields(ProcessStats)][:-4]  # those of the head
_FORMATS = [f"{_TEXT_SIZES[name]}s" if name in _TEXT_SIZES else "Q" for name in _NAMES]
_HEAD = struct.Struct("".join(_FORMATS))
_PART, _QUEUE = struct.Struct("256s16s"), struct.Struct("QQ")  # a tw_part and a tw_queue
_MAX_PARTS, _MAX_QUEUES = 16, 32
_QUEUES_AT = _HEAD.size + _MAX_PARTS * _PART.size
_EVENTS, _EVENTS_AT = struct.Struct("QQ"), _QUEUES_AT + _MAX_QUEUES * _QUEUE.size

_record = _core.own_stats()
_lock = threading.Lock()
_levels: dict[Level, list[Callable[[], int]]] = {level: [] for level in get_args(Level)}
_queue_measures: list[Callable[[], Iterable[tuple[int, int]]]] = []
_observers: list[Callable[[ProcessStats], None]] = []
_started_with: tuple[str, str] | None = None
_file: int | None = None
_sampler: threading.Thread | None = None


# Reading


def _unpack(layout: struct.Struct, record: bytes | memoryview, offset: int = 0) -> list[Any]:
    return [
        field.rstrip(b"\0").decode(errors="replace") if isinstance(field, bytes) else field
        for field in layout.unpack_from(record, offset)
    ]


def _parse(record: bytes | memoryview) -> ProcessStats:
    head = dict(zip(_NAMES, _unpack(_HEAD, record), strict=True))
    if head["magic"] == "twstats1":  # a file that release 0.2 has left, which only starts alike
        return ProcessStats(**head, parts={}, queues={})
    parts = (_unpack(_PART, record, at) for at in range(_HEAD.size, _QUEUES_AT, _PART.size))
    queues = _QUEUE.iter_unpack(record[_QUEUES_AT:_EVENTS_AT])
    native_events, python_events = _EVENTS.unpack_from(record, _EVENTS_AT)
    return ProcessStats(
        **head,
        parts={part: state for state, part in parts if part},
        queues={pid: size for pid, size in queues if size},
        native_events=native_events,
        python_events=python_events,
    )


def own() -> ProcessStats:
    return _parse(_record)


def of_process(pid: int) -> ProcessStats | None:
    record = _core.stats_of_process(pid)
    return None if record is None else _parse(record)


def read_stats(folder: str | os.PathLike[str]) -> list[ProcessStats]:
    """The counters of each process that has used the folder as `TOKENWIRE_STATS`, by pid."""
    records = (path.read_bytes() for path in Path(folder).glob("*.counters"))
    return sorted(map(_parse, records), key=lambda stats: stats.pid)


# Writing


def count(name: str, amount: int = 1) -> None:
    """Add to a field of Counts. C code that counts each frame uses python/ext/stats.h."""
    _core.count(_NAMES.index(name), amount)


def count_change(before: Sequence[int], after: Sequence[int], first: str = "encoded") -> None:
    """Add what a `tw_counters` of its own has gained, from the field `first` on."""
    for index in range(_NAMES.index(first), len(after)):
        if after[index] != before[index]:
            _core.count(index, after[index] - before[index])


def report(part: Part, why_not: str | None) -> None:
    """Say that a part runs natively in this process, or else why not.

    The reason NOT_NEEDED says that this server has no use for the part. That is no fault, so the
    part is left out of the metric `tokenwire_native`. A later report replaces an earlier one.
    """
    state = (why_not or NATIVE).encode(errors="replace")
    _write(_HEAD.size + get_args(Part).index(part) * _PART.size, _PART.pack(state, part.encode()))


def watch(level: Level, measure: Callable[[], int]) -> None:
    """Make what `measure` returns a term of a level. Another thread calls it, for good."""
    _levels[level].append(measure)


def watch_queues(measure: Callable[[], Iterable[tuple[int, int]]]) -> None:
    """Like `watch`, for bytes that wait. Each pair is the pid that they wait for, and how many."""
    _queue_measures.append(measure)


def observe(observer: Callable[[ProcessStats], None]) -> None:
    """Have the record passed to `observer` each second."""
    if observer not in _observers:
        _observers.append(observer)


def _set(name: str, value: int | str) -> None:
    index = _NAMES.index(name)
    data = value.encode(errors="replace") if isinstance(value, str) else value
    _write(struct.calcsize("".join(_FORMATS[:index])), struct.pack(_FORMATS[index], data))


def _write(offset: int, packed: bytes) -> None:
    _record[offset : offset + len(packed)] = packed  # pack_into would show zeros to a reader first


def process_name() -> str:
    """What follows the colons of a title such as sglang::scheduler, or else the script's name.

    Never the command line, which may hold a key.
    """
    title = Path("/proc/self/cmdline").read_bytes().decode(errors="replace")
    titled = re.match(r"\w+::(\w+)", title, re.ASCII)
    name = titled[1] if titled else Path(sys.argv[0]).stem
    return re.sub(r"\W", "", name, flags=re.ASCII)[:60] or "python"


def _measure_levels() -> None:
    queues: collections.Counter[int] = collections.Counter()
    for measure_queues in _queue_measures:
        for pid, size in measure_queues():
            queues[pid] += size
    own_queue = queues.pop(os.getpid(), 0)
    longest = b"".join(_QUEUE.pack(*queue) for queue in queues.most_common(_MAX_QUEUES))
    _write(_QUEUES_AT, longest.ljust(_MAX_QUEUES * _QUEUE.size, b"\0"))

    for level, measures in _levels.items():
        start = own_queue if level == "queued_bytes" else 0
        _set(level, sum((measure() for measure in measures), start))


def _sample() -> None:
    has_warned = False
    while True:
        try:
            _measure_levels()
            for observer in _observers:
                observer(own())
        except Exception as error:  # out of descriptors, perhaps, and only for now
            if not has_warned:
                logger.warning("the counters were not sampled: %r", error)
            has_warned = True
        time.sleep(PERIOD_S)


def _open_file(folder: str) -> int:
    if not folder:
        return _core.create_stats_file()
    path = Path(folder, f"{os.getpid()}.new")
    path.write_bytes(_record)
    return os.open(path.rename(path.with_suffix(".counters")), os.O_RDWR)


def publish() -> None:
    """Let other processes read the record, if `start` has been called. The first frame does this,
    so that a process which merely imports the server's modules has none."""
    global _file, _sampler
    with _lock:
        if _file is not None or _started_with is None:
            return
        mode, folder = _started_with
        _set("pid", os.getpid())
        _set("magic", "twstats2")
        _set("mode", mode)
        try:
            _set("name", process_name())
            _file = _open_file(folder)
            _core.map_stats(_file)
        except OSError as error:
            logger.warning("other processes cannot see this one's counters: %s", error)
        if _sampler is None:
            _sampler = threading.Thread(target=_sample, name="tokenwire-stats", daemon=True)
            _sampler.start()


def start(mode: str, folder: str) -> None:
    """With a `folder`, the record is a file there, which outlasts the process."""
    global _started_with
    if folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
    _started_with = mode, folder
    _core.call_at_first_frame(publish)


def stop() -> None:
    """Go back to an empty record that nobody else can read."""
    global _file, _started_with
    _core.map_stats(-1)
    if _file is not None:
        os.close(_file)
    _file = _started_with = None


def _leave_parent() -> None:
    global _lock, _sampler, _started_with
    _lock, _sampler, inherited = threading.Lock(), None, _started_with
    stop()
    _started_with = inherited
    _core.call_at_first_frame(publish)


os.register_at_fork(after_in_child=_leave_parent)
