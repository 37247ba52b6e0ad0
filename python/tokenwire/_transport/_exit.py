"""Has the channels that send wait for their receivers when the process exits.

They are not closed, so a later exit handler can still send, and a daemon thread can go on waiting.
What is sent after this is waited for when the channel is collected, or at last by the C library.
"""

import atexit
import os
import sys
import weakref
from typing import Protocol

_AFTER_ALL_OTHERS = -1000  # among the finalizers of multiprocessing


class Sender(Protocol):
    def _drain_for_exit(self) -> None: ...


_senders: "weakref.WeakSet[Sender]" = weakref.WeakSet()
_hooked_process = 0


def drain_at_exit(sender: Sender) -> None:
    global _hooked_process
    _senders.add(sender)
    if _hooked_process == os.getpid():
        return
    _hooked_process = os.getpid()
    atexit.register(_drain_all)
    # A worker of multiprocessing that was forked ends by os._exit, which runs no exit handlers.
    util = sys.modules.get("multiprocessing.util")
    if util and sys.modules["multiprocessing"].parent_process():
        util.Finalize(None, _drain_all, exitpriority=_AFTER_ALL_OTHERS)


def _drain_all() -> None:
    for sender in [*_senders]:
        sender._drain_for_exit()
