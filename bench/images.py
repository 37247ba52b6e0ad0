"""An image's feature from SGLang's tokenizer to a scheduler, by the functions that both call.

The time runs from `wrap_shm_features` until the scheduler has the tensor and has answered. The
sockets are TCP with data-parallel attention. There, and with the pool off, both transports use
SGLang's own shared-memory segments, so the ratio should be about 1.
"""

import gc
import os
import statistics
import sys
import tempfile
import time
from multiprocessing import resource_tracker
from types import SimpleNamespace
from typing import Any

import msgspec
import torch
import zmq
from sglang.srt.managers import io_struct, mm_utils

from bench import messages
from bench.harness import forked, open_sockets, print_table, ratios, select, summary
from dev.server import HOST, free_port
from tokenwire import _pool
from tokenwire.sglang._messages import _features

ROUNDS = 7
IMAGES = 7
WARM_UP = 4  # by when a socket has its link, and the pool its pages
SIZES = {"1 MB": 1 << 20, "38 MB": 38_000_000}
CASES = {"TCP": ("tcp", True), "ipc, pool off": ("ipc", False), "ipc": ("ipc", True)}


def _schedule(there: str, back: str) -> None:
    push, pull = open_sockets(zmq.Context(), back, there)
    while True:
        request = io_struct.sock_recv(pull)
        if mm_utils.has_shm_features([request]):
            mm_utils.unwrap_shm_features(request)
        last = float(request.mm_inputs.mm_items[0].feature[-1])
        del request
        push.send_string(repr(last))


def _request(template: Any, feature: torch.Tensor) -> Any:
    types = sys.modules[mm_utils.MultimodalDataItem.__module__]  # which differs between releases
    item = types.MultimodalDataItem(modality=mm_utils.Modality.IMAGE, feature=feature, hash=1)
    inputs = types.MultimodalProcessorOutput(mm_items=[item], input_ids=[1])
    return msgspec.structs.replace(template, mm_inputs=inputs)


def _milliseconds(transport: str, scheme: str, feature: torch.Tensor) -> float:
    select(transport)
    template, times = messages.requests(128, 1)[0], []
    with tempfile.TemporaryDirectory() as folder:
        there, back = (
            f"tcp://{HOST}:{free_port()}" if scheme == "tcp" else f"ipc://{folder}/{name}"
            for name in ("there", "back")
        )
        _features.join_server(SimpleNamespace(detokenizer_ipc_name=back))
        with forked(_schedule, there, back):
            push, pull = open_sockets(context := zmq.Context(), there, back)
            _features.send_by(push)
            for _ in range(WARM_UP + IMAGES):
                request = _request(template, feature)
                start = time.perf_counter()
                io_struct.sock_send(push, mm_utils.wrap_shm_features(request))
                last = float(pull.recv_string())
                times.append(1e3 * (time.perf_counter() - start))
                if last != float(feature[-1]):
                    raise SystemExit(f"{transport} delivered another image")
            context.destroy()
    return statistics.median(times[WARM_UP:])


def main() -> None:
    torch.set_num_threads(1)
    gc.freeze()
    resource_tracker.ensure_running()  # before any fork, so that all share one, as in a server
    # What the arguments of a server on one host would say.
    mm_utils.get_serving = lambda: SimpleNamespace(skip_tokenizer_init=False)
    mm_utils._is_default_tensor_transport = False

    rows = []
    for case, (scheme, has_pool) in CASES.items():
        os.environ.pop("TOKENWIRE_POOL_SIZE", None)
        os.environ.update({} if has_pool else {"TOKENWIRE_POOL_SIZE": "0"})
        _pool._forget_parent()  # so that the next pool has that size
        for name, size in SIZES.items():
            feature = torch.rand(size // 4)
            rounds = [
                [_milliseconds(transport, scheme, feature) for transport in ("pickle", "tokenwire")]
                for _ in range(ROUNDS)
            ]
            theirs, ours = zip(*rounds, strict=True)
            cells = summary(theirs), summary(ours), summary(ratios(theirs, ours), "x")
            rows.append([f"{case}, {name}", *cells])
    header = ["sockets and size", "pickle", "tokenwire", "vs pickle"]
    print_table("An image from the tokenizer to a scheduler, ms", header, rows)
