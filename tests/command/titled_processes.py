"""A tree of processes with SGLang's titles, which lasts until its standard input is closed.

Its argument is a node in JSON: a title or null, a statement, and the nodes of the children. Each
process prints its title and pid once it has begun the work that its statement names.
"""

import hashlib
import json
import os
import sys
import threading
import time

from setproctitle import setproctitle

has_work = threading.Event()


def in_a_thread(step):
    def repeat():
        while True:
            step()

    threading.Thread(target=repeat, daemon=True).start()


def talk():
    """Pass messages through ZeroMQ's I/O thread, as a server in pickle mode does."""
    import zmq

    context = zmq.Context()
    sender, receiver = context.socket(zmq.PUSH), context.socket(zmq.PULL)
    receiver.bind(f"ipc://@tokenwire-top-{os.getpid()}")
    sender.connect(receiver.last_endpoint)
    in_a_thread(lambda: (sender.send(b""), receiver.recv(), time.sleep(0.01)))


def be_native(**parts):
    """Keep tokenwire's counters, and pass frames without ZeroMQ."""
    from tokenwire import _stats

    _stats.start("native", "")
    for part, why_not in parts.items():
        _stats.report(part, why_not)
    encode = _stats.meter_encode(bytes)
    encode(1)
    in_a_thread(lambda: (encode(1), time.sleep(0.01)))


def tokenize():
    """Fill a core from another thread, without the interpreter lock."""
    data = bytes(10**7)
    in_a_thread(lambda: hashlib.sha256(data))


def spin():
    """Fill the main thread."""
    has_work.set()


def run(title, statement, *children):
    if title:
        setproctitle(title)
    for child in children:
        if not os.fork():
            run(*child)
    exec(statement)
    in_a_thread(lambda: os.read(0, 1) or os._exit(0))
    os.write(1, json.dumps([title, os.getpid()]).encode() + b"\n")
    while True:
        has_work.wait()


if __name__ == "__main__":
    run(*json.loads(sys.argv[1]))
