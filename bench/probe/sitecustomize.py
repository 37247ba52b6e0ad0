"""Times a server process's IPC for bench/serving.py, in the same way on every transport.

Until the process gets SIGRTMIN, nothing is changed. From then on, the thread CPU time of SGLang's
socket, wrap and unwrap functions is added up in the file PID.ipc, as one double, in seconds.
"""

import mmap
import os
import signal
import sys
import tempfile
import time
import types
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

_FUNCTIONS = ("sock_send", "sock_recv", "wrap_as_pickle", "unwrap_from_pickle")
_COROUTINES = ("async_sock_send", "async_sock_recv")
_METHODS = ("wrap_pickle_fields", "unwrap_pickle_fields")


class Stopwatch:
    """For the one thread in which a process does its IPC."""

    def __init__(self, path: Path) -> None:
        path.write_bytes(bytes(8))
        with path.open("r+b") as file:
            self._seconds = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self._is_running = False

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            if self._is_running:
                return function(*args, **kwargs)
            self._is_running = True
            start = time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                self._seconds[0] += time.thread_time() - start
                self._is_running = False

        return timed

    def coroutine(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Times each step, and not the other tasks that run between them."""

        @types.coroutine
        def steps(coroutine: Any) -> Generator[Any, Any, Any]:
            send, throw = self.function(coroutine.send), self.function(coroutine.throw)
            step, value = send, None
            while True:
                try:
                    waiting_for = step(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    step, value = send, (yield waiting_for)
                except BaseException as error:
                    step, value = throw, error

        async def timed(*args: Any, **kwargs: Any) -> Any:
            return await steps(function(*args, **kwargs))

        return timed


def _time_sglang(watch: Stopwatch) -> None:
    io_struct = sys.modules["sglang.srt.managers.io_struct"]
    modules = [module for name, module in sys.modules.items() if name.startswith("sglang.")]
    for name in (*_FUNCTIONS, *_COROUTINES):
        original = getattr(io_struct, name)
        timed = (watch.coroutine if name in _COROUTINES else watch.function)(original)
        for module in modules:  # they import these by name
            if vars(module).get(name) is original:
                setattr(module, name, timed)
    request = io_struct.TokenizedGenerateReqInput
    for name in _METHODS:
        setattr(request, name, watch.function(getattr(request, name)))


def _time_pyzmq(watch: Stopwatch) -> None:
    """An asyncio socket receives, and unpickles, in callbacks outside of the awaiting task."""
    socket = sys.modules["zmq._future"]._AsyncSocket
    deserialize = socket._deserialize
    socket._handle_events = watch.function(socket._handle_events)
    socket._deserialize = lambda self, got, load: deserialize(self, got, watch.function(load))


def _start(*_: object) -> None:
    watch = Stopwatch(Path(tempfile.gettempdir(), f"{os.getpid()}.ipc"))
    _time_sglang(watch)
    _time_pyzmq(watch)


signal.signal(signal.SIGRTMIN, _start)
