"""The same race on what a real server sent under streaming load, in the order that it was sent.

The recording is made once for each release, and kept.
"""

import collections
import pickle
import random
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import load, race
from bench.harness import OUTPUT, RELEASE
from bench.tables import print_results
from dev.models import build_llama
from dev.server import serve

CLIENTS, REQUESTS_EACH = 32, 4
FEWEST = 16  # the classes with fewer messages are those of the server's start

# See docs/recordings.md.
_FILE_HEAD_SIZE = 16
_ENTRY_HEAD = struct.Struct("<IHHQ")
_SENT = 2


def _request(rng: random.Random) -> load.Request:
    """Lengths differ, so requests join and leave the batch at different steps."""
    tokens = rng.randrange(16, 48)
    sampling = {"max_new_tokens": tokens, "temperature": 0.7, "ignore_eos": True}
    text = load.prompt(rng, rng.randrange(8, 48))
    return load.Request(
        "/generate", {"text": text, "sampling_params": sampling, "stream": True}, tokens
    )


def _record(target: Path) -> None:
    """In pickle mode, where a frame holds the very objects that SGLang sent."""
    rng = random.Random(0)
    scripts = [[_request(rng) for _ in range(REQUESTS_EACH)] for _ in range(CLIENTS)]
    with tempfile.TemporaryDirectory(dir=OUTPUT) as name:
        folder = Path(name)
        env = {"TOKENWIRE_RECORD": str(folder / "recording")}
        with (
            serve(build_llama(folder / "model"), folder, transport="pickle", env=env) as server,
            load.connected(server.port, scripts) as play,
        ):
            play()
        (folder / "recording").rename(target)


def _sent(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        file.seek(_FILE_HEAD_SIZE)
        while head := file.read(_ENTRY_HEAD.size):
            size, label_size, kind, _ = _ENTRY_HEAD.unpack(head)
            frame = file.read(label_size + size)[label_size:]
            if kind == _SENT:
                yield pickle.loads(frame)


def _label(name: str, stream: list[Any]) -> str:
    if not hasattr(stream[0], "rids"):
        return f"{len(stream)} {name}"
    rows = sum(len(batch.rids) for batch in stream) / len(stream)
    return f"{len(stream)} {name}, mean {rows:.0f} rows"


def main() -> None:
    folder = OUTPUT / f"recording-{RELEASE}"
    if not folder.exists():
        _record(folder)
    by_class = collections.defaultdict(list)
    for path in sorted(folder.glob("*.twr")):
        for message in _sent(path):
            by_class[type(message).__name__].append(message)
    streams = {_label(name, s): s for name, s in by_class.items() if len(s) >= FEWEST}
    print_results("Recorded traffic", race.run(streams, rounds=9, seconds=0.01))
