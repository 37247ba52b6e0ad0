"""This process's recording, and stand-ins for sockets that add their frames to it."""

import itertools
import logging
import os
import pickle
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq

from tokenwire import _core, _stats

logger = logging.getLogger("tokenwire")


class Recording:
    """A folder that cannot be used raises at once. Later failures only end the recording."""

    def __init__(self, folder: str, cap: int, schema: Callable[[], str]) -> None:
        self._folder = Path(folder).absolute()
        self._cap = cap
        self._schema = schema
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"TOKENWIRE_RECORD must name a folder: {error}") from None
        if not os.access(self._folder, os.W_OK | os.X_OK):
            raise ValueError(f"TOKENWIRE_RECORD names {folder!r}, which cannot be written to")
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._recorder: _core.Recorder | None = None
        self.is_over = False

    def _create(self) -> _core.Recorder:
        # At the first frame, by when SGLang has given the process its title.
        name = _stats.process_name()
        stem = f"{name}-{os.getpid()}"
        # A container that restarts hands out the same pids again.
        paths = (self._folder / f"{stem}{f'.{n}' if n else ''}.twr" for n in itertools.count())
        path = next(path for path in paths if not os.path.lexists(path))
        return _core.Recorder(str(path), name, self._schema(), self._cap)

    def add(self, endpoint: bytes, frame: bytes, time_ns: int, *, sent: bool) -> None:
        with self._lock:
            if self.is_over:
                return
            try:
                self._recorder = self._recorder or self._create()
                self._recorder.add(sent, time_ns, endpoint, frame)
            except Exception as error:  # nothing about a recording is worth stopping a server
                logger.warning("this process stops recording to %s: %s", self._folder, error)
                self._recorder = None
                self.is_over = True


class RecordedSocket:
    """Passes for the socket that it wraps, for the length of one send or receive."""

    def __init__(self, socket: Any, recording: Recording) -> None:
        self._socket = socket
        self._recording = recording

    def __getattr__(self, name: str) -> Any:
        return getattr(self._socket, name)

    def send(self, frame: bytes, flags: int = 0) -> Any:
        now = time.time_ns()
        result = self._socket.send(frame, flags)
        self._recording.add(self._socket.get(zmq.LAST_ENDPOINT), frame, now, sent=True)
        return result

    def send_pyobj(self, obj: Any, flags: int = 0, protocol: int = pickle.DEFAULT_PROTOCOL) -> Any:
        return self.send(pickle.dumps(obj, protocol), flags)

    def _received(self, frame: bytes) -> bytes:
        endpoint = self._socket.get(zmq.LAST_ENDPOINT)
        self._recording.add(endpoint, frame, time.time_ns(), sent=False)
        return frame

    def recv(self, flags: int = 0) -> Any:
        return self._received(self._socket.recv(flags))

    def recv_pyobj(self, flags: int = 0) -> Any:
        """Only SGLang's pickle mode calls this, where the socket would have done the same."""
        return pickle.loads(self.recv(flags))


class RecordedAsyncSocket(RecordedSocket):
    async def recv(self, flags: int = 0) -> Any:
        return self._received(await self._socket.recv(flags))

    async def recv_pyobj(self, flags: int = 0) -> Any:
        return pickle.loads(await self.recv(flags))
