"""Large tensors and arrays on every route: how often they are copied, and whose memory they are."""

import asyncio
import contextlib
import gc
import json
import mmap
import random
import resource
import threading
import time
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import torch
import zmq
import zmq.asyncio

import tokenwire
from tests.links import eventually, is_in_pool, shared_files
from tests.resources import UNDER_ASAN
from tokenwire import EncodeError, _core, _pool

MIB = 1 << 20
codec = tokenwire.Codec(Any)


@pytest.fixture(autouse=True)
def new_pool():
    _pool._forget_parent()
    yield
    _pool._forget_parent()


@contextlib.contextmanager
def sockets(endpoint, kinds=(zmq.PUSH, zmq.PULL), context_class=zmq.Context):
    with (
        context_class() as context,
        context.socket(kinds[0]) as sender,
        context.socket(kinds[1]) as receiver,
    ):
        sender.linger, receiver.linger, receiver.rcvtimeo = 0, 0, 30_000
        receiver.bind(endpoint)
        sender.connect(receiver.last_endpoint.decode())
        yield sender, receiver


@contextlib.contextmanager
def over_sockets(endpoint, kinds=(zmq.PUSH, zmq.PULL)):
    with sockets(endpoint, kinds) as (sender, receiver):
        yield (
            lambda value: tokenwire.sock_send(sender, value, codec=codec),
            lambda: tokenwire.sock_recv(receiver, codec=codec),
        )


@contextlib.contextmanager
def over_asyncio(kinds):
    with (
        contextlib.closing(asyncio.new_event_loop()) as loop,
        sockets(TCP, kinds, zmq.asyncio.Context) as (sender, receiver),
    ):
        run = loop.run_until_complete
        yield (
            lambda value: run(tokenwire.async_sock_send(sender, value, codec=codec)),
            lambda: run(tokenwire.async_sock_recv(receiver, codec=codec)),
        )


@contextlib.contextmanager
def over_channels(endpoint):
    with (
        tokenwire.bind("pull", endpoint, codec=codec) as receiver,
        tokenwire.connect("push", receiver.endpoint, codec=codec) as sender,
    ):
        yield sender.send, lambda: receiver.recv(30)


TCP = "tcp://127.0.0.1:*"
IN_FRAME = {
    "a channel over TCP": lambda _: over_channels(TCP),
    "a link with no pool": over_channels,
    "sock_send": lambda _: over_sockets(TCP),
    "sock_send on ipc": over_sockets,
    "a router socket": lambda _: over_sockets(TCP, (zmq.DEALER, zmq.ROUTER)),
    "asyncio": lambda _: over_asyncio((zmq.PUSH, zmq.PULL)),
    "an asyncio router": lambda _: over_asyncio((zmq.DEALER, zmq.ROUTER)),
}
ROUTES = IN_FRAME | {
    "the pool": over_channels,
    "a full pool": over_channels,
    "inproc": lambda _: over_sockets("inproc://large"),
}
POOL_SIZES = {"a link with no pool": "0", "a full pool": "1000"}


@pytest.fixture
def route(request, endpoint, monkeypatch):
    """Functions that send and receive."""
    if request.param in POOL_SIZES:
        monkeypatch.setenv("TOKENWIRE_POOL_SIZE", POOL_SIZES[request.param])
    with ROUTES[request.param](endpoint) as functions:
        yield functions


def on(routes):
    return pytest.mark.parametrize("route", routes, indirect=True)


def owner_of(array):
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return type(array).__name__


def values():
    numbers = np.arange(1 << 18)
    padded = np.zeros(1 << 15, np.dtype([("a", "u1"), ("b", "f8")], align=True))
    padded["b"] = numbers[: 1 << 15]
    tensor = torch.from_numpy(numbers)
    return [
        *(numbers.astype(code) for code in ("u1", "i2", ">f4", "f8", "c16", "M8[s]", "U3")),
        *(numbers[::2], numbers[::-1], np.broadcast_to(numbers[:100], (300, 100))),
        *(padded, padded[::2], numbers.astype(ml_dtypes.bfloat16)[::2]),
        np.asfortranarray(numbers.reshape(512, -1)),
        *(tensor.to(dtype) for dtype in (torch.bool, torch.bfloat16, torch.complex128)),
        *(tensor[::2], tensor.reshape(512, -1)[:, :100], (tensor * 1j).conj()),
        tensor.to(torch.complex128)[::2],
        tensor.double().requires_grad_(),
    ]


@on(ROUTES)
def test_every_kind_of_buffer_arrives_equal_and_writable(route):
    send, receive = route
    for lead, value in enumerate(values()):
        send(["x" * lead, value, value, 7])
        text, got, again, last = receive()
        assert (text, last, got is again) == ("x" * lead, 7, True)
        assert (type(got), got.dtype, got.shape) == (type(value), value.dtype, value.shape)
        assert (got == value).all()
        if isinstance(got, np.ndarray):
            assert (got.flags.writeable, got.flags.aligned) == (True, True)
        else:
            assert got.data_ptr() % got.itemsize == 0


@on(ROUTES)
def test_what_was_sent_and_what_was_received_never_change_each_other(route):
    send, receive = route
    array, tensor = np.zeros(MIB, np.float32), torch.zeros(MIB)
    received = []
    for fill in range(4):
        for _ in range(3):
            send([array, tensor])
        array += 1
        tensor += 1
        received += [receive() for _ in range(3)]
        for buffer in received[-3]:
            buffer[:] = -fill
    fills = [[float(buffer.min()), float(buffer.max())] for pair in received for buffer in pair]
    assert fills == [[f, f] for fill in range(4) for f in [-fill] * 2 + [fill] * 4]


@on(IN_FRAME)
def test_a_receiver_uses_large_buffers_where_they_lie_in_the_frame(route):
    send, receive = route
    for lead in range(9):
        send(["x" * lead, np.ones(1 << 16, np.uint8), np.ones((3, 9001)), torch.ones(1 << 16)])
        _, first, second, tensor = receive()
        assert (owner_of(first), owner_of(second)) == ("Piece", "Piece")
        assert 0 < tensor.data_ptr() - second.ctypes.data - second.nbytes < 100


def test_a_buffer_that_is_not_aligned_is_copied():
    sent = np.arange(1 << 14, dtype=np.float64)
    with sockets(TCP) as (sender, receiver):
        owners = []
        for lead in range(8):
            sender.send(codec.encode(["x" * lead, sent]))
            got = tokenwire.sock_recv(receiver, codec=codec)[1]
            assert got.flags.aligned
            assert (got == sent).all()
            owners.append(owner_of(got))
    assert owners.count("Piece") == 1


def test_bytes_that_a_sender_shares_within_the_process_are_never_written_to():
    frame = codec.encode(np.zeros(MIB, np.uint8))
    with sockets("inproc://shared") as (sender, receiver):
        sender.send(frame, copy=False)
        tokenwire.sock_recv(receiver, codec=codec)[:] = 1
    assert not codec.decode(frame).any()


def test_a_send_that_must_wait_still_arrives():
    with zmq.Context() as context, context.socket(zmq.PUSH) as sender:
        port = sender.bind_to_random_port("tcp://127.0.0.1")
        with pytest.raises(zmq.Again):
            tokenwire.sock_send(sender, np.ones(MIB), zmq.NOBLOCK, codec=codec)
        with context.socket(zmq.PULL) as receiver:
            connect = threading.Timer(0.1, receiver.connect, [f"tcp://127.0.0.1:{port}"])
            connect.start()
            tokenwire.sock_send(sender, np.full(MIB, 2), codec=codec)
            connect.join()
            assert (tokenwire.sock_recv(receiver, codec=codec) == 2).all()


def test_a_frame_that_would_pass_the_limit_is_refused():
    strict = tokenwire.Codec(Any, max_frame=3 * MIB)
    with sockets(TCP) as (sender, receiver):
        for extra in (0, 1):
            arrays = [np.ones(MIB + extra, np.uint8) for _ in range(3)]
            with pytest.raises(EncodeError, match=f"larger than the limit of {3 * MIB} bytes"):
                tokenwire.sock_send(sender, arrays, codec=strict)
        tokenwire.sock_send(sender, [np.ones(3 * MIB - 100, np.uint8)], codec=strict)
        assert tokenwire.sock_recv(receiver, codec=strict)[0].all()


class Shrinks:
    def __init__(self, shrink):
        self.shrink = shrink

    def __getstate__(self):
        self.shrink()
        return {}


@pytest.mark.parametrize(
    ("make", "shrink", "words"),
    [
        (np.ones, lambda array: array.resize(10, refcheck=False), "changed size"),
        (torch.ones, lambda tensor: tensor.resize_(10), "changed its shape"),
        (torch.ones, lambda tensor: tensor.untyped_storage().resize_(0), "freed or shrunk"),
    ],
)
def test_a_buffer_that_shrinks_before_it_is_copied_is_an_error(make, shrink, words):
    buffer, lenient = make(MIB), tokenwire.Codec(Any, allow=[Shrinks])
    with sockets(TCP) as (sender, _), pytest.raises(EncodeError, match=words):
        tokenwire.sock_send(sender, [buffer, Shrinks(lambda: shrink(buffer))], codec=lenient)


# Memory


def page_faults():
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt


@on(["a channel over TCP", "sock_send", "the pool", "a full pool"])
def test_a_sender_uses_its_memory_again_and_then_gives_it_back(route):
    send, receive = route
    array, faults = np.ones(64 * MIB, np.uint8), []
    for _ in range(8):
        before = page_faults()
        send(array)
        faults.append(page_faults() - before)
        receive()
    assert min(faults) < 16  # new memory would take 32, even in huge pages
    eventually(lambda: not _core.trim_blocks(2**31) and _pool._trimmer.locked() is False)


def resident(start, size):
    """The bytes of that range that are in memory."""
    with open("/proc/self/pagemap", "rb") as pages:
        pages.seek(start // mmap.PAGESIZE * 8)
        entries = np.frombuffer(pages.read(size // mmap.PAGESIZE * 8), np.uint64)
    return int(np.count_nonzero(entries >> np.uint64(63))) * mmap.PAGESIZE


@on(["a channel over TCP", "a link with no pool"])
@pytest.mark.parametrize("size", [4 * MIB, 48 * MIB])
def test_one_array_that_is_kept_does_not_keep_the_rest_of_its_frame(route, size):
    send, receive = route
    kept = []
    for fill in range(1, 4):
        send([np.ones(size, np.uint8), np.full(70_000, fill, np.uint8), b"x" * size])
        large, small, _ = receive()
        kept.append((large.ctypes.data, small))
        del large
    for fill, (start, small) in enumerate(kept[:-1], 1):
        assert resident(start, 2 * size) < MIB
        assert (small == fill).all()


@on(["sock_send", "the pool"])
def test_arrays_of_one_frame_can_be_dropped_in_any_order(route):
    send, receive = route
    rng, kept = random.Random(0), []
    for _ in range(12):
        fills = [rng.randrange(1, 256) for _ in range(rng.choice([2, 10, 100]))]
        send([np.full(rng.randrange(1 << 16, 1 << 17), fill, np.uint8) for fill in fills])
        kept += zip(fills, receive(), strict=True)
        rng.shuffle(kept)
        del kept[len(kept) // 4 :]
        assert all((array == fill).all() for fill, array in kept)


PEAK = """
import json, re, numpy as np, torch
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
def forget_peak():
    codec.decode(codec.encode([np.ones(2)[::2], torch.ones(4)[::2]]))
    open("/proc/self/clear_refs", "w").write("5")
    return peak()
"""
SIZE = 128 * MIB
SENT = {
    "an array": f"np.ones({SIZE}, np.uint8)",
    "a view": f"torch.ones({SIZE // 2})[::2]",
    "a state dict": f"{{i: torch.ones({SIZE // 4 // 256}) for i in range(256)}}",
}


@pytest.mark.parametrize("sent", SENT)
@pytest.mark.parametrize("way", ["tcp", "the pool", "a full pool"])
def test_each_end_needs_at_most_one_copy_more(spawn, monkeypatch, way, sent):
    monkeypatch.setenv("TOKENWIRE_POOL_SIZE", POOL_SIZES.get(way, str(2 * SIZE)))
    receiver = spawn(f"""{PEAK}
jobs = tokenwire.bind("pull", {repr(TCP) if way == "tcp" else "endpoint"}, codec=codec)
before = forget_peak()
print(jobs.endpoint)
for _ in range(3):
    got = jobs.recv()
    assert all(np.asarray(b).min() == 1 for b in (got.values() if type(got) is dict else [got]))
    del got
    print(peak() - before)
""")
    sender = spawn(f"""{PEAK}
out = tokenwire.connect("push", {receiver.stdout.readline().strip()!r}, codec=codec)
value = {SENT[sent]}
before = forget_peak()
for _ in sys.stdin:
    out.send(value)
    print(peak() - before)
""")
    for _ in range(3):
        print(file=sender.stdin, flush=True)
        grown = [json.loads(end.stdout.readline()) / SIZE for end in (sender, receiver)]
    assert grown[0] < 1.15
    if not UNDER_ASAN:
        assert grown[1] < (2.15 if way == "a full pool" else 1.15)  # the value itself is one


@pytest.mark.parametrize(
    ("context", "send"),
    [
        ("zmq.Context", "tokenwire.sock_send(out, value, codec=codec)"),
        ("zmq.Context", "tokenwire.sock_send(out, value, codec=codec, envelope='topic')"),
        ("zmq.asyncio.Context", "asyncio.run(tokenwire.async_sock_send(out, value, codec=codec))"),
    ],
    ids=["sock_send", "with an envelope", "async_sock_send"],
)
def test_so_does_a_send_that_must_wait_for_its_peer(spawn, context, send):
    sender = spawn(f"""{PEAK}
import asyncio, zmq.asyncio
out = {context}().socket(zmq.PUSH)
out.bind({TCP!r})
value = {SENT["an array"]}
before = forget_peak()
print(out.last_endpoint.decode())
{send}
value[:] = 0
print(peak() - before)
sys.stdin.read()
""")
    endpoint = sender.stdout.readline().strip()
    time.sleep(1)
    with zmq.Context() as ours, ours.socket(zmq.PULL) as receiver:
        receiver.rcvtimeo = 30_000
        receiver.connect(endpoint)
        assert json.loads(sender.stdout.readline()) / SIZE < 1.15
        assert tokenwire.sock_recv(receiver, codec=codec, envelope=True)[1].min() == 1


# The pool, for real shapes of work


@on(["the pool"])
def test_all_the_tensors_of_a_state_dict_go_by_the_pool(route):
    send, receive = route
    rng = random.Random(0)
    for _ in range(3):
        sent = {str(i): torch.full((rng.randrange(1 << 14, 1 << 16),), i * 1.0) for i in range(300)}
        send(sent)
        got = receive()
        assert list(got) == list(sent)
        assert all(torch.equal(got[name], tensor) for name, tensor in sent.items())
        assert all(_core.is_in_slot(t.data_ptr()) and t.data_ptr() % 64 == 0 for t in got.values())

    kept = got["150"]
    del got
    gc.collect()
    eventually(lambda: _pool.bytes_held() < 2 * MIB)
    assert is_in_pool(kept)
    assert (kept == 150).all()


@on(["the pool"])
@pytest.mark.parametrize(("count", "size"), [(3000, 1 << 16), (100, 1 << 21)])
def test_a_replay_buffer_leaves_room_for_large_arrays(route, count, size):
    send, receive = route
    kept = []
    for fill in range(count):
        send(np.full(size, fill % 256, np.uint8))
        kept.append(receive())
    send(np.ones(16 * MIB, np.uint8))
    assert is_in_pool(receive())
    assert all(array[0] == array[-1] == fill % 256 for fill, array in enumerate(kept))


@on(["a full pool"])
def test_a_receiver_keeps_nothing_of_a_spilled_slot(route):
    send, receive = route
    before, kept = len(shared_files("slot")), []
    for fill in range(10):
        send(np.full(2 * MIB, fill, np.uint8))
        kept.append(receive())
    assert len(shared_files("slot")) == before + 1
    assert [(array[-1], is_in_pool(array)) for array in kept] == [(i, False) for i in range(10)]


def test_a_tensor_that_is_sent_before_its_receiver_has_come_goes_by_the_pool(channel):
    channel("connect", "push").send(np.ones(MIB))
    assert is_in_pool(channel("bind", "pull").recv(30))
