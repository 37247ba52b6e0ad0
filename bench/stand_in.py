"""A scheduler with no model, which emits steps as fast as a server's other processes take them."""

import gc
import os
import random
from itertools import islice
from typing import Any

import zmq
from setproctitle import setproctitle
from sglang.srt.managers import io_struct
from sglang.srt.utils.network import get_zmq_socket

from bench import answers
from tokenwire.sglang._attach._scenarios import _steps as steps

ROWS = 256
PACER = "pacer"
"""Starts the id of the request whose client writes a byte to the pipe for each token."""
_UNSTREAMED_INTERVAL = 50  # tokens in a row of a request that does not stream, as in SGLang


def _next_requests(inputs: Any, outputs: Any) -> list[Any]:
    """A whole batch of them, with the pacer first."""
    requests: list[Any] = []
    while len(requests) < ROWS:
        message = io_struct.sock_recv(inputs)
        if isinstance(message, io_struct.FreezeGCReq):
            gc.freeze()
            io_struct.sock_send(outputs, message)
        else:
            requests.append(message)
    return sorted(requests, key=lambda request: not request.rid.startswith(PACER))


def run(pace: int, _server_args: Any, port_args: Any, *args: Any, **_: Any) -> None:
    """In place of `run_scheduler_process`. A step goes once the last has begun to reach clients."""
    setproctitle("sglang::scheduler")
    context = zmq.Context(2)
    inputs = get_zmq_socket(context, zmq.PULL, port_args.scheduler_input_ipc_name, False)
    outputs = get_zmq_socket(context, zmq.PUSH, port_args.detokenizer_ipc_name, False)
    limits = dict.fromkeys(("max_total_num_tokens", "max_req_len", "max_req_input_len"), 1024)
    ready = next(argument for argument in args if hasattr(argument, "send"))
    ready.send({"status": "ready", "startup_time": None, **limits})

    rng = random.Random(0)
    while True:
        received = _next_requests(inputs, outputs)
        length, streams = received[0].sampling_params.max_new_tokens, received[0].stream
        width = 1 if streams else _UNSTREAMED_INTERVAL
        running = [(steps.Request(r.rid, r.input_ids), answers.tokens(rng)) for r in received]
        for sent in range(width, length + 1, width):
            finish = {"type": "length", "length": length} if sent == length else None
            rows = [steps.Row(request, [*islice(ids, width)], finish) for request, ids in running]
            io_struct.sock_send(outputs, steps.batch(rows))
            if streams:
                os.read(pace, 1)
