"""A user's program, run in an environment that has tokenwire and its dependencies alone."""

import array
import dataclasses
import importlib.util
import pickle
import sys
from typing import Any

import zmq

import tokenwire


@dataclasses.dataclass
class Params:
    top_k: int


class Request(tokenwire.Message):
    ids: array.array
    params: list[Params]
    extra: Any


assert tokenwire.__file__.startswith(sys.prefix)
assert not any(map(importlib.util.find_spec, ("numpy", "torch", "sglang", "PIL")))

extra = {(1, 2): {"é", "\ud800"}, "numbers": [-1, 2**30, -(2**63), 2**200, 0.5], 3: range(4)}
request = Request(array.array("q", [1, 2]), [Params(5), Params(-(2**40))], extra)
with zmq.Context() as context, context.socket(zmq.PUSH) as out, context.socket(zmq.PULL) as inbox:
    inbox.bind("ipc://socket")
    out.connect("ipc://socket")
    tokenwire.sock_send(out, request, transport="msgpack")
    assert tokenwire.sock_recv(inbox, transport="msgpack") == request
assert tokenwire.unwrap_from_pickle(tokenwire.PickleWrapper(pickle.dumps(request.extra))) == extra

try:
    tokenwire.Codec(Request).encode(Request(request.ids, [Params(5.0)], None))
except tokenwire.EncodeError as error:
    print(error)
