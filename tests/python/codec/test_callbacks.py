"""One codec among threads, forks, and callbacks that change what it is working on."""

import array
import concurrent.futures
import contextlib
import dataclasses
import gc
import sys
import threading
import time
from typing import Any

import msgspec
import pytest

from tests.python.codec.workload import Row, batch, make_codec
from tests.resources import in_child
from tokenwire import Codec, EncodeError, Message


class Hook:
    """Runs a function while it is being encoded."""

    def __init__(self, function):
        self.function = function

    def __getstate__(self):
        self.function()
        return {"function": None}


class Registered(Hook):
    """The same, by way of a `to_state`."""


class Finalized:
    """Runs a function once the encoder has dropped its state."""

    def __init__(self, function):
        self.function = function

    def __getstate__(self):
        return {"function": Dying(self.function)}


class Dying:
    def __init__(self, function):
        self.function = function

    def __getstate__(self):
        return None

    def __del__(self):
        getattr(self, "function", bool)()


class Item(msgspec.Struct, array_like=True):
    first: Any
    numbers: list[float]


@dataclasses.dataclass
class Named:
    first: Any
    numbers: list[float]


class Holder(Message):
    items: list[Item] | None = None
    named: list[Named] | None = None
    run: list[float | Hook | Finalized | Registered] | None = None
    mapping: dict[str, Any] | None = None
    members: set[Any] | None = None
    extra: Any = None


codec = Codec(Holder, allow=[Hook, Finalized, Dying])
codec.register(Registered, lambda hook: hook.function(), Registered)


def floats(count=100):
    """Objects that die with their container."""
    return [n + 0.5 for n in range(count)]


# For each, a field and a container that has the hook among its items.
PLACES = {
    "a list of Structs": lambda hook: ("items", [Item(hook, floats()), Item(None, floats())]),
    "a list of dataclasses": lambda hook: ("named", [Named(hook, floats()), Named(1, floats())]),
    "a run of scalars": lambda hook: ("run", [*floats(), hook, *floats()]),
    "a typed dict": lambda hook: ("mapping", {"hook": hook} | {str(n): n for n in floats()}),
    "a set": lambda hook: ("members", {hook, *floats()}),
    "a list": lambda hook: ("extra", [0.5, hook, *floats()]),
    "a dict": lambda hook: ("extra", {hook: floats()} | {n: [n] for n in floats()}),
    "a table": lambda hook: ("extra", [hook, type(hook)(bool), type(hook)(bool)]),
    "a later row": lambda hook: ("extra", [type(hook)(bool), hook, type(hook)(bool)]),
}


def clear(message, container):
    container.clear()


def refill(message, container):
    """The same size, in other memory and with other items."""
    size = len(container)
    container.clear()
    add(container, size)


def add(container, count):
    if isinstance(container, list):
        container.extend(floats(count))
    else:
        container.update({f"new {n}": n for n in floats(count)})


def drop_fields(message, container):
    for record in (message, *(item for item in container if isinstance(item, Item | Named))):
        for name in type(record).__annotations__:
            with contextlib.suppress(AttributeError):
                delattr(record, name)


def reenter(message, container):
    codec.register(Hook)  # which empties the codec's caches
    assert codec.decode(codec.encode(Holder(extra=[Hook(bool), floats(9000)]))).extra[1][1] == 1.5


CHANGES = {
    "clear": clear,
    "grow": lambda message, container: add(container, 1000),
    "refill": refill,
    "drop the fields": drop_fields,
    "use the codec": reenter,
}


def encode_while_changing(place, kind, change):
    """The decoded frame, or the encoder's error."""
    calls = []

    def once():
        if not calls:
            calls.append(change)
            CHANGES[change](message, container)
            calls.append([[-1.0 - n] for n in range(1000)])  # which reuses what was freed

    field, container = PLACES[place](kind(once))
    message = Holder(**{field: container})
    try:
        outcome = codec.encode(message)
    except (EncodeError, RuntimeError) as error:
        outcome = error
    else:
        outcome = codec.decode(outcome)
    assert len(calls) == 2
    return outcome


@pytest.mark.parametrize("place", PLACES)
def test_a_callback_that_changes_the_message_gives_an_error_or_a_sound_frame(place):
    def encode_all():
        for kind in (Hook, Registered, Finalized):
            for change in CHANGES:
                outcome = encode_while_changing(place, kind, change)
                assert "-1" not in repr(outcome), (kind, change)
                if change == "use the codec":
                    assert isinstance(outcome, Holder), (kind, outcome)

    in_child(encode_all)


@pytest.mark.parametrize("change", ["clear", "grow"])
@pytest.mark.parametrize("place", [place for place in PLACES if place != "a set"])
def test_a_container_whose_size_changes_is_an_error(place, change):
    outcome = in_child(lambda: str(encode_while_changing(place, Hook, change)))
    assert "changed size while it was being encoded" in outcome


# Callbacks of the decoder

during_decode = []


def run_callback():
    if during_decode:
        during_decode.pop()()


class Checked(msgspec.Struct, array_like=True):
    value: float

    def __post_init__(self):
        run_callback()


class Key:
    def __hash__(self):
        run_callback()
        return 1


class Restored:
    def __getstate__(self):
        return {"a": 1}

    def __setstate__(self, state):
        run_callback()
        state.clear()


class Received(Message):
    checked: list[Checked]
    extra: Any
    after: list[str]


receiving = Codec(Received, allow=[Key, Restored])
FRAMES = {
    name: receiving.encode(Received(checked, extra, ["short", "long" * 50]))
    for name, (checked, extra) in {
        "__post_init__": ([Checked(0.5), Checked(1.5)], None),
        "__hash__ of a key": ([], {Key(): [0.5]}),
        "__hash__ of a member": ([], {Key()}),
        "__setstate__ of a row": ([], [Restored(), Restored()]),
    }.items()
}


@pytest.mark.parametrize("callback", FRAMES)
def test_a_callback_of_the_decoder_can_use_the_codec_and_cannot_take_the_frame_away(callback):
    frame = bytearray(FRAMES[callback])
    other = Received([], [str(n) for n in range(20_000)], [])  # more than the cache of strings

    def disturb():
        receiving.register(Key)
        assert receiving.decode(receiving.encode(other)) == other
        with pytest.raises(BufferError):
            frame.clear()
        gc.collect()

    def decode():
        during_decode.append(disturb)
        received = receiving.decode(frame)
        assert not during_decode
        assert gc.isenabled()
        return receiving.encode(received)

    assert in_child(decode) == FRAMES[callback]


# Threads and forks


class Yielding:
    """Lets another thread run in the middle of a message."""

    def __getstate__(self):
        time.sleep(0)
        return {}

    def __setstate__(self, state):
        time.sleep(0)

    def __eq__(self, other):
        return isinstance(other, Yielding)

    __hash__ = None


def test_one_codec_serves_threads_from_its_first_use():
    def round_trips(shared, seed):
        sent = batch(5, seed)
        sent.extra[:0] = Yielding(), array.array("bhiq"[seed % 4], [1])
        if seed % 10 == 0:
            shared.register(Row)
        return shared.decode(shared.encode(sent)) == sent

    def run():
        sys.setswitchinterval(1e-5)
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            for _ in range(10):
                shared = make_codec()
                shared.register(Yielding)
                assert all(threads.map(round_trips, [shared] * 50, range(50)))
        assert gc.isenabled()

    in_child(run)


@contextlib.contextmanager
def paused_thread(function):
    """Within the block, a thread that runs `function(pause)` is inside `pause`."""
    arrived, resume = threading.Event(), threading.Event()
    thread = threading.Thread(target=function, args=[lambda: (arrived.set(), resume.wait(0.5))])
    thread.start()
    arrived.wait()
    try:
        yield
    finally:
        resume.set()
        thread.join()


def test_a_fork_while_another_thread_decodes_leaves_the_child_its_collector():
    def decode(pause):
        during_decode.append(pause)
        receiving.decode(FRAMES["__post_init__"])

    with paused_thread(decode):
        assert in_child(gc.isenabled)


def test_a_fork_while_another_thread_looks_up_a_class_leaves_the_codec_usable():
    shared, sent = make_codec(), batch()
    catalog = shared._callbacks.registry.catalog

    def look_up(pause):
        def find_class(name):
            del catalog.find_class
            pause()

        catalog.find_class = find_class
        shared.encode(range(1))

    with paused_thread(look_up):
        assert in_child(lambda: shared.decode(shared.encode(sent)), cpu_seconds=1) == sent
