"""The shared-memory pool, between real processes."""

import concurrent.futures
import contextlib
import fcntl
import os
import resource
import socket
import struct
import subprocess
import tempfile
from typing import Any

import msgspec
import numpy as np
import pytest
import torch
import zmq

from tests.forged import NDARRAY, POOLED, form
from tests.links import eventually, is_in_pool, mapped_files, shared_files
from tokenwire import Codec, DecodeError, EncodeError, _pool, bind
from tokenwire._transport._links import direct

MIB = 1 << 20
codec = Codec(Any)


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    """Each test starts with no pool, and gets one of 4 MiB."""
    monkeypatch.setenv("TOKENWIRE_POOL_SIZE", str(4 * MIB))
    _pool._forget_parent()
    yield
    _pool._forget_parent()


def block(fill, size=MIB):
    return np.full(size, fill, np.uint8)


def messages(receiver):
    while True:
        yield receiver.recv(30)


@contextlib.contextmanager
def no_descriptors(limit=None):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir("/proc/self/fd")))
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit or highest + 1, limits[1]))
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.dup(0))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for descriptor in taken:
            os.close(descriptor)


@pytest.fixture(params=[False, True], ids=["receiver binds", "sender binds"])
def ends(request, linked):
    """Functions that send and receive."""
    sender, receiver = linked(sender_binds=request.param)
    return sender.send, lambda: receiver.recv(30)


@pytest.mark.parametrize("value", [block(7), torch.full((512, 512), 7.0).T], ids=type)
def test_a_large_buffer_travels_by_reference_and_arrives_writable(ends, value):
    send, receive = ends
    send(value)
    got = receive()
    assert is_in_pool(got)
    assert (type(got), got.shape, got.dtype) == (type(value), value.shape, value.dtype)
    got += 1
    assert (got == value + 1).all()


def test_a_file_is_reused_only_once_every_view_of_it_is_gone(ends):
    send, receive = ends
    send(block(1))
    view = receive()[10:20]
    for fill in range(2, 200):
        send(block(fill, MIB - fill))
        assert receive()[-1] == fill
    assert (view == 1).all()
    assert _pool.bytes_held() == 2 * MIB


def test_when_the_pool_is_full_the_bytes_go_in_the_frame(ends):
    send, receive = ends
    for fill in range(6):
        send(block(fill))
    got = [receive() for _ in range(6)]
    assert list(map(is_in_pool, got)) == [True] * 4 + [False] * 2
    assert all((array == fill).all() for fill, array in enumerate(got))


def test_any_number_of_buffers_arrives_in_one_message_or_in_many(ends, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_POOL_SIZE", str(100 * MIB))
    send, receive = ends
    for _ in range(8):  # more than a connection has room for
        send([block(fill, 1 << 16) for fill in range(70)])
    for _ in range(8):
        assert [array[-1] for array in receive()] == list(range(70))


def test_a_message_that_cannot_be_encoded_gives_its_slots_back(ends):
    send, receive = ends
    for _ in range(6):
        with pytest.raises(EncodeError):
            send([block(1), object()])
    send(block(1))
    assert is_in_pool(receive())


@pytest.mark.parametrize("limit", [None, 3])
def test_a_receiver_that_is_out_of_descriptors_gets_its_buffers(ends, limit):
    send, receive = ends
    for fill in (1, 3):
        send([block(fill), block(fill + 1)])
    with no_descriptors(limit):
        before = resource.getrlimit(resource.RLIMIT_NOFILE)
        got = [*receive(), *receive()]
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == before
    assert [array[-1] for array in got] == [1, 2, 3, 4]


def test_a_sender_that_is_out_of_descriptors_puts_the_bytes_in_the_frame(ends):
    send, receive = ends
    send(block(1))
    with no_descriptors():
        send(block(2))
    assert [receive()[-1], receive()[-1]] == [1, 2]


def test_a_forked_child_keeps_an_array_that_its_parent_has_let_go(ends):
    send, receive = ends
    send(block(1))
    array = receive()
    go, tell = os.pipe()
    if (pid := os.fork()) == 0:
        os.read(go, 1)
        os._exit(int(array.max()))
    del array
    for fill in range(2, 8):
        send(block(fill))
        receive()
    os.write(tell, b"!")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1
    os.close(go)
    os.close(tell)


def test_a_forked_child_holds_none_of_its_parents_pool(ends):
    send, receive = ends
    send(block(1))
    receive()
    if (pid := os.fork()) == 0:
        os._exit(len(shared_files("slot")))
    assert os.waitpid(pid, 0)[1] == 0


def test_memory_goes_back_when_a_burst_is_over(ends):
    send, receive = ends
    before = shared_files("slot").keys() | mapped_files("slot")
    for fill in range(4):
        send(block(fill))
    kept = [receive() for _ in range(4)][2]
    eventually(lambda: _pool.bytes_held() == MIB)
    assert len((shared_files("slot").keys() | mapped_files("slot")) - before) == 1
    assert (kept == 2).all()


def test_threads_share_the_pool_without_sharing_a_slot():
    def round_trips(fill):
        sender, receiver = direct_pair()
        for _ in range(100):
            sender.send(codec._core.encode(block(fill, MIB // 4), sender))
            assert (codec.decode(receiver.receive()) == fill).all()

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(round_trips, range(4)))


def direct_pair():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    return direct(ours, sends=True), direct(theirs, sends=False)


def test_several_readers_share_one_copy_and_do_not_see_each_others_writes():
    pairs = [direct_pair() for _ in range(4)]
    frame = codec._core.encode(block(9), pairs[0][0])
    for sender, _ in pairs:
        sender.send(frame)
    arrays = [codec.decode(receiver.receive()) for _, receiver in pairs]
    for index, array in enumerate(arrays):
        array[index] = 0

    assert _pool.bytes_held() == MIB
    assert all(map(is_in_pool, arrays))
    assert [array[:4].tolist().index(0) for array in arrays] == [0, 1, 2, 3]
    assert [int(np.count_nonzero(array == 9)) for array in arrays] == [MIB - 1] * 4


def test_a_frame_reaches_no_memory_but_its_own_slots():
    sender, receiver = direct_pair()
    sender.send(codec._core.encode(block(1), sender))
    frame = receiver.receive()
    with pytest.raises(DecodeError, match="did not come with it"):
        codec.decode(bytes(frame))
    token = frame.slots[0].token
    body = msgspec.msgpack.encode(form(NDARRAY, [4], "|u1", form(POOLED, token, 0, 4)))
    with pytest.raises(DecodeError, match="did not come with it"):
        codec.decode(bytes.fromhex("92 d754 0102 000000000000") + body)
    assert (codec.decode(frame) == 1).all()
    with pytest.raises(DecodeError, match="decoded only once"):
        codec.decode(frame)


def test_a_plain_receiver_gets_the_bytes(channel, endpoint):
    with zmq.Context() as context, context.socket(zmq.PULL) as plain:
        plain.bind(endpoint)
        channel("connect", "push").send(block(1))
        assert (codec.decode(plain.recv()) == 1).all()


def test_with_the_pool_off_the_bytes_go_in_the_frame(ends, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_POOL_SIZE", "0")
    send, receive = ends
    send(block(1))
    assert not is_in_pool(receive())


def test_a_receiver_that_keeps_a_slots_descriptor_sees_nothing_later():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    to_spy = direct(ours, sends=True)
    to_spy.send(codec._core.encode(block(1), to_spy))
    with theirs:  # the slot follows the three files of the greeting
        *greeting, slot = (socket.recv_fds(theirs, 100, 1)[1][0] for _ in range(4))
    fcntl.fcntl(slot, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_UNLCK, 0, 0, 0, 0))

    sender, receiver = direct_pair()
    for fill in range(2, 12):
        sender.send(codec._core.encode(block(fill), sender))
        assert is_in_pool(codec.decode(receiver.receive()))
        assert os.pread(slot, MIB, 0) == bytes([1]) * MIB
    for descriptor in (*greeting, slot):
        os.close(descriptor)


ISOLATION = {
    "the same": ((), ""),
    "another pid namespace": (("unshare", "--pid", "--kill-child", "--mount-proc"), ""),
    "not dumpable": ((), "import ctypes; ctypes.CDLL(None).prctl(4, 0)"),
    "another user": (
        (),
        "tokenwire._pool.why_no_pool(); codec.encode(np.ones(1)); os.setuid(4321)",
    ),
}


@pytest.mark.parametrize("case", ISOLATION)
def test_slots_come_from_any_sender_and_outlive_it(case, spawn, monkeypatch):
    under, change = ISOLATION[case]
    if (
        case.startswith("another")
        and subprocess.run(["unshare", "-pf", "true"], check=False).returncode
    ):
        pytest.skip("it needs root")
    monkeypatch.setenv("TOKENWIRE_POOL_SIZE", str(100 * MIB))
    with open_to_all() as (endpoint, receiver):
        script = f"""
import numpy as np
endpoint = {endpoint!r}
{change}
out = tokenwire.connect("push", endpoint, codec=codec)
out.send("linked")
for i in range(40):
    out.send(np.full(1 << 17, i, np.uint8))
"""
        child, incoming = spawn(script, under=under), messages(receiver)
        assert next(incoming) == "linked"
        assert child.wait(60) == 0
        got = [next(incoming) for _ in range(40)]
    assert [(array[-1], is_in_pool(array)) for array in got] == [(i, True) for i in range(40)]


@contextlib.contextmanager
def open_to_all():
    with (
        tempfile.TemporaryDirectory() as folder,
        bind("pull", f"ipc://{folder}/s", codec=codec) as receiver,
    ):
        os.chmod(folder, 0o755)
        os.chmod(f"{folder}/s", 0o777)
        yield f"ipc://{folder}/s", receiver


def test_the_slots_that_a_killed_receiver_held_come_back(channel, spawn):
    sender = channel("connect", "push")
    for _ in range(3):
        child = spawn("""
import numpy
jobs = tokenwire.bind("pull", endpoint, codec=codec)
print("bound")
held = [jobs.recv() for _ in range(4)]
print("holding")
sys.stdin.read()
""")
        child.stdout.readline()
        for fill in range(4):
            sender.send(block(fill))
        child.stdout.readline()
        assert not _pool.reserve(sender._link, [MIB])
        child.kill()
        child.wait()
        assert _pool._own[0].open(4 * MIB, False) is not None


def test_when_the_system_refuses_the_memory_the_bytes_go_in_the_frame(channel, spawn):
    receiver = channel("bind", "pull")
    spawn("""
import numpy as np, resource
out = tokenwire.connect("push", endpoint, codec=codec)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for fill in range(3):
    out.send(np.full(1 << 21, fill, np.uint8))
""")
    incoming = messages(receiver)
    got = [next(incoming) for _ in range(3)]
    assert [(array[-1], is_in_pool(array)) for array in got] == [(i, False) for i in range(3)]


def test_a_pool_stays_within_the_limit_of_its_cgroup(channel, spawn, tmp_path, monkeypatch):
    """The child sees `tmp_path` as its cgroups, of either version, with 20 MiB to spare."""
    if subprocess.run(["unshare", "-m", "true"], check=False).returncode:
        pytest.skip("it needs root")
    monkeypatch.delenv("TOKENWIRE_POOL_SIZE")
    (tmp_path / "memory").mkdir()
    for limit, usage in (("max", "current"), ("limit_in_bytes", "usage_in_bytes")):
        folder = tmp_path if limit == "max" else tmp_path / "memory"
        (folder / f"memory.{limit}").write_text(f"{100 * MIB}\n")
        (folder / f"memory.{usage}").write_text(f"{80 * MIB}\n")
    receiver = channel("bind", "pull")
    mount = f'mount --bind {tmp_path} /sys/fs/cgroup && exec "$@"'
    script = """
import numpy as np
out = tokenwire.connect("push", endpoint, codec=codec)
for fill in range(12):
    out.send(np.full(4 << 20, fill, np.uint8))
"""
    spawn(script, under=("unshare", "-m", "sh", "-c", mount, "sh"))
    incoming = messages(receiver)
    got = [next(incoming) for _ in range(12)]
    assert [(array[-1], is_in_pool(array)) for array in got] == [(i, i < 3) for i in range(12)]
