"""The process's counters as Prometheus metrics, which docs/monitoring.md lists.

Under --enable-metrics each of SGLang's processes writes its metrics to files, through
prometheus_client, and /metrics serves their sum. Ours are copied there each second, so a frame
pays nothing for them, and a loop that never returns to Python is counted like any other.
"""

import collections
import contextlib
import importlib
import os
import time
from pathlib import Path
from typing import Any, get_args

from tokenwire import __version__
from tokenwire._stats import NATIVE, NOT_NEEDED, Cause, Part, ProcessStats, of_process

_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # which --enable-metrics sets
_OTHER = "other"  # the name of a receiver that keeps no record, such as a frontend in C
_SWEEP_S = 10  # between looks for the files of processes that have gone


def _by_cause(field: str) -> dict[str, str]:
    return {f"{field}_{cause}": cause for cause in get_args(Cause)}


# Each has its help, its second label if any, and that label's value for each field of the record.
_COUNTERS: dict[str, tuple[str, str, dict[str, str]]] = {
    "messages": ("Frames.", "direction", {"encoded": "sent", "decoded": "received"}),
    "message_bytes": (
        "Bytes of frames, without their pooled buffers.",
        "direction",
        {"encoded_bytes": "sent", "decoded_bytes": "received"},
    ),
    "busy_seconds": (
        "Processor time spent encoding what is sent, and decoding or routing what is received.",
        "direction",
        {"encode_ns": "sent", "decode_ns": "received"},
    ),
    "failed_requests": (
        "Requests and control calls that were ended with an error.",
        "cause",
        _by_cause("failed"),
    ),
    "dropped_frames": ("Frames that went no further.", "cause", _by_cause("dropped")),
    "unrouted": ("Requests, rows and replies that had nowhere to go.", "", {"unrouted": ""}),
    "pickles": ("Pickles that were received.", "", {"pickles": ""}),
    "link_messages": ("Frames that were sent by the link.", "", {"linked": ""}),
    "stream_events": (
        "Steps of streamed answers, by who wrote them to the client.",
        "writer",
        {"native_events": "native", "python_events": "python"},
    ),
    "pool_sent_bytes": ("Bytes of buffers that were sent by the pool.", "", {"pooled_bytes": ""}),
}
_LEVELS = {
    "pool_used_bytes": "Bytes that the process's pool holds.",
    "pool_size_bytes": "The most that the process's pool may hold.",
}


def _forget_the_dead() -> None:
    """Otherwise a worker that was killed, or an earlier server, would keep its gauges for good."""
    multiprocess = importlib.import_module("prometheus_client.multiprocess")
    for path in Path(os.environ[_FOLDER]).glob("gauge_livesum_*.db"):
        pid = path.stem.rpartition("_")[2]
        if pid.isdigit() and not Path("/proc", pid).exists():
            with contextlib.suppress(FileNotFoundError):  # another process has done it
                multiprocess.mark_process_dead(pid)


class _Metrics:
    def __init__(self, first: ProcessStats) -> None:
        # Not before now: on import it decides, by the environment, whether to write files.
        client = importlib.import_module("prometheus_client")

        def gauge(name: str, text: str, labels: list[str], mode: str) -> Any:
            return client.Gauge(
                f"tokenwire_{name}", text, labels, registry=None, multiprocess_mode=mode
            )

        self._counters: dict[str, Any] = {}
        for name, (text, label, fields) in _COUNTERS.items():
            labels = ["process", label] if label else ["process"]
            counter = client.Counter(f"tokenwire_{name}", text, labels, registry=None)
            for field, value in fields.items():
                self._counters[field] = counter.labels(*[first.name, value][: len(labels)])
        self._exported = dict.fromkeys(self._counters, 0)
        self._levels = {
            name: gauge(name, text, ["process"], "livesum").labels(first.name)
            for name, text in _LEVELS.items()
        }

        text = "Bytes that wait for the process in the link, or that it holds as a router."
        self._queued = gauge("queued_bytes", text, ["process"], "livesum")
        self._receivers: dict[int, str] = {}  # their names, by pid
        self._shown_queues: set[str] = set()

        self._native = gauge("native", "1 if the part is native throughout.", ["part"], "livemin")
        self._shown_parts: set[Part] = set()

        text = "When the process last updated its metrics."
        heartbeat = gauge("heartbeat_timestamp_seconds", text, ["process"], "livemin")
        self._heartbeat = heartbeat.labels(first.name)
        info = gauge("info", "The version and the mode.", ["version", "mode"], "livemax")
        info.labels(__version__, first.mode).set(1)
        self._next_sweep = 0.0

    def update(self, stats: ProcessStats) -> None:
        self._heartbeat.set_to_current_time()
        self._update_counters(stats)
        self._update_queues(stats)
        self._update_parts(stats)
        for name, level in self._levels.items():
            level.set(getattr(stats, name))
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_S
            _forget_the_dead()

    def _update_counters(self, stats: ProcessStats) -> None:
        for field, counter in self._counters.items():
            gain = getattr(stats, field) - self._exported[field]
            if gain > 0:  # a router takes back the frames that a peer never read
                counter.inc(gain / 1e9 if field.endswith("_ns") else gain)
                self._exported[field] += gain

    def _update_queues(self, stats: ProcessStats) -> None:
        """A sender files its queues under their receivers' names, and /metrics adds them up."""
        for pid in stats.queues.keys() - self._receivers.keys():
            if receiver := of_process(pid):
                self._receivers[pid] = receiver.name
        queued = collections.Counter({stats.name: stats.queued_bytes})
        for pid, size in stats.queues.items():
            queued[self._receivers.get(pid, _OTHER)] += size
        self._shown_queues.update(queued)
        for name in self._shown_queues:
            self._queued.labels(name).set(queued[name])

    def _update_parts(self, stats: ProcessStats) -> None:
        for part, state in stats.parts.items():
            # A series cannot be taken out of the files, so one that is there is left to read 1.
            if state != NOT_NEEDED or part in self._shown_parts:
                self._native.labels(part).set(state in (NATIVE, NOT_NEEDED))
                self._shown_parts.add(part)


_by_pid: dict[int, _Metrics] = {}  # a forked child starts its own


def export(stats: ProcessStats) -> None:
    if _FOLDER in os.environ:
        if stats.pid not in _by_pid:
            _by_pid[stats.pid] = _Metrics(stats)
        _by_pid[stats.pid].update(stats)
