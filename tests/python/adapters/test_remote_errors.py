"""An exception always arrives: whole if it can, and otherwise as a RemoteError."""

import dataclasses
import pickle
import random
import subprocess
import sys
import threading
import traceback
from typing import Any

import numpy as np
import pytest

from tests import forged
from tests.forged import form, frame, instance, pickled
from tests.links import is_in_pool
from tests.values import assert_same, nest
from tokenwire import Codec, DecodeError, EncodeError, Message, RemoteError, bind, connect

needs_groups = pytest.mark.skipif(sys.version_info < (3, 11), reason="groups are new in 3.11")


class ReadTimeout(TimeoutError):
    """As a library's, which only the codec `generous` allows."""


@dataclasses.dataclass
class Request:
    url: Any


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


class Text(str):
    pass


class OddText(Exception):
    def __str__(self):
        return Text("odd")


class BrokenNotes(Exception):
    @property
    def __notes__(self):
        raise RuntimeError("no notes")


class Report(Message):
    exact: TimeoutError | None = None
    usual: Exception | None = None
    base: BaseException | None = None
    several: list[Exception] | None = None
    extra: Any = None


codec = Codec([Report, Any])
generous = Codec([Report, Any], allow=[ReadTimeout, Request, Unprintable])
TIMEOUT = f"{__name__}.ReadTimeout"

# A class that `codec` lacks is missed by the sender in one case, and by the receiver in the other.
either_side = pytest.mark.parametrize("sender", [codec, generous], ids=["sender", "receiver"])


def through(value, sender=codec):
    return codec.decode(sender.encode(value))


def raised(error, cause=None):
    try:
        raise error from cause
    except BaseException as caught:
        return caught


def printed(error):
    """Python prints the notes by itself from 3.11 on."""
    return "".join(traceback.format_exception(error) + error.__notes__)


def assert_stands_for(got, sent):
    name = f"{type(sent).__module__}.{type(sent).__qualname__}"
    assert (type(got), got.class_name, got.text) == (RemoteError, name, str(sent))


@either_side
def test_it_has_the_name_the_text_and_the_traceback_and_says_why(sender):
    got = through(raised(ReadTimeout("timed out \ud800")), sender)
    assert (type(got), str(got)) == (RemoteError, f"{TIMEOUT}: timed out \ud800")
    assert "raise error from cause" in got.traceback
    trace, why = got.__notes__
    assert trace == got.traceback
    assert f"set TOKENWIRE_ALLOW={TIMEOUT}" in why


def test_numpys_casting_error_which_holds_a_ufunc():
    with pytest.raises(TypeError) as caught:
        np.add(np.ones(1), 1.5, out=np.ones(1, int))
    got = through(caught.value)
    assert_stands_for(got, caught.value)
    assert "np.add(" in got.traceback


def holding(value):
    error = ValueError("bad input")
    error.held = value
    return error


def containing_itself():
    error = holding([])
    error.held.append(error)
    return error


CANNOT_BE_ENCODED = {
    "a lock": lambda: holding(threading.Lock()),
    "a function among its arguments": lambda: KeyError(len),
    "a class that is not allowed": lambda: holding(Request("a")),
    "itself": containing_itself,
    "too deep a value": lambda: holding(nest(0, ["list"] * 300)),
    "too large a value": lambda: holding(bytes(1 << 20)),
    "too large an array": lambda: holding([np.ones(1 << 14) for _ in range(8)]),
    "a text of a subclass": OddText,
}


@pytest.mark.parametrize("kind", CANNOT_BE_ENCODED)
def test_whatever_it_holds_it_arrives_and_so_does_the_rest(kind):
    small, sent = Codec(Any, max_frame=1 << 19), CANNOT_BE_ENCODED[kind]()
    before, got, after = small.decode(small.encode(["before", sent, "after"]))
    assert (before, after) == ("before", "after")
    assert_stands_for(got, sent)


def test_a_long_text_is_cut_to_fit_the_frame():
    small = Codec(Any, max_frame=8192)
    got = small.decode(small.encode(raised(ValueError("start" + "\U0001f600" * 10**5 + "end"))))
    assert (got.text[:5], " ... " in got.text, got.text[-3:]) == ("start", True, "end")


@either_side
def test_one_whose_str_raises(sender):
    got = through(raised(Unprintable()), sender)
    assert (got.text, "in raised" in got.traceback) == ("<exception str() failed>", True)
    assert type(generous.decode(generous.encode(Unprintable()))) is Unprintable


def test_one_that_python_cannot_print():
    assert "in raised" in through(raised(BrokenNotes("a"))).traceback


@either_side
def test_it_fits_every_field_that_the_exception_did(sender):
    errors = [ReadTimeout(str(number)) for number in range(6)]
    got = through(Report(*errors[:3], errors[3:5], {"k": errors[5]}), sender)
    arrived = [got.exact, got.usual, got.base, *got.several, got.extra["k"]]
    for remote, sent in zip(arrived, errors, strict=True):
        assert_stands_for(remote, sent)
    assert Codec(TimeoutError).decode(sender.encode(errors[0])).text == "0"


def test_it_fits_no_other_field_and_excuses_no_other_value():
    with pytest.raises(EncodeError, match="expected int"):
        Codec(int).encode(ReadTimeout())
    with pytest.raises(EncodeError, match=r"Report\.exact: expected TimeoutError"):
        codec.encode(Report(exact=Unprintable()))
    with pytest.raises(EncodeError, match="Request is not an allowed class"):
        codec.encode([ReadTimeout(), Request("a")])
    with pytest.raises(DecodeError, match="Request is not an allowed class"):
        through([ReadTimeout(), Request("a")], generous)


@either_side
def test_of_a_list_only_those_that_cannot_travel_are_replaced(sender):
    got = through([holding(1), holding(Request("a")), holding(3)], sender)
    assert [type(error) for error in got] == [ValueError, RemoteError, ValueError]


@either_side
def test_a_cause_is_replaced_by_itself(sender):
    got = through(raised(KeyError("k"), raised(ReadTimeout("late"))), sender)
    assert (repr(got), str(got.__cause__)) == ("KeyError('k')", f"{TIMEOUT}: late")


@either_side
def test_it_prints_the_cause_and_the_notes_of_what_it_replaces(sender):
    sent = raised(ReadTimeout("late"), raised(KeyError("lm_head")))
    sent.__notes__ = ["on rank 3"]
    text = printed(through(sent, sender))
    assert "KeyError: 'lm_head'" in text
    assert "on rank 3" in text


def test_causes_that_form_a_ring_or_too_long_a_chain():
    first, second = KeyError(1), KeyError(2)
    first.__cause__, second.__cause__ = second, first
    assert_stands_for(through(first).__cause__, second)

    error = None
    for number in range(400):
        error = raised(KeyError(number), error)
    got = through(error)
    while type(got) is KeyError:
        got = got.__cause__
    assert "KeyError: 0" in got.traceback


@needs_groups
@either_side
def test_a_group_keeps_the_members_that_can_travel(sender):
    got = through(ExceptionGroup("two", [ReadTimeout("late"), KeyError(2)]), sender)  # noqa: F821
    assert list(map(repr, got.exceptions)) == [f"RemoteError('{TIMEOUT}', 'late')", "KeyError(2)"]


@needs_groups
def test_a_group_of_an_unknown_class_prints_its_members():
    class Failures(ExceptionGroup):  # noqa: F821
        pass

    for sender in (codec, Codec(Any, allow=[Failures])):
        assert "KeyError: 'k'" in through(Failures("one", [KeyError("k")]), sender).traceback


@either_side
def test_it_can_be_sent_on_and_pickled(sender):
    first = through(raised(ReadTimeout("late")), sender)
    for again in (through(first), pickle.loads(pickle.dumps(first)), codec.decode(pickled(first))):
        assert_same(again, first)
        assert again.args == first.args
    first.lock = threading.Lock()
    assert str(through(first)) == f"{TIMEOUT}: late"


@either_side
@pytest.mark.parametrize("seed", range(20))
def test_what_it_shared_with_the_rest_of_the_message_stays_shared(sender, seed):
    rng = random.Random(seed)
    plain = [[number] for number in range(30)]

    def value(depth):
        if depth == 0 or rng.random() < 0.5:
            return rng.choice(plain)
        parts = [value(depth - 1) for _ in range(4)]
        if rng.random() < 0.5:
            parts.insert(rng.randrange(5), Request(value(depth - 1)))
        return rng.choice([ReadTimeout, ValueError])(*parts)

    sent = [value(3) for _ in range(10)]
    sent += sent + plain
    arrived = {}

    def compare(got, original):
        assert arrived.setdefault(id(original), got) is got
        if type(original) is list:
            assert got == original
        elif type(original) is ReadTimeout or Request in map(type, original.args):
            assert_stands_for(got, original)
        else:
            for pair in zip(got.args, original.args, strict=True):
                compare(*pair)

    for pair in zip(through(sent, sender), sent, strict=True):
        compare(*pair)


def test_the_buffers_around_one_that_held_a_buffer_still_go_by_the_pool(tmp_path):
    def block(fill):
        return np.full(1 << 17, fill, "u1")

    endpoint = f"ipc://{tmp_path}/s"
    with bind("pull", endpoint) as receiver, connect("push", endpoint) as sender:
        sender.send(None)
        receiver.recv(30)
        for before in ([], [block(1)]):
            sender.send([*before, holding([block(2), threading.Lock()]), block(3)])
            *first, error, last = receiver.recv(30)
            assert (type(error), is_in_pool(last)) == (RemoteError, True)
            assert [set(array) for array in (*first, last)] == [{1}] * len(before) + [{3}]


def test_an_interrupt_is_not_swallowed():
    class Interrupted(Exception):
        def __reduce__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Codec(Any, allow=[Interrupted]).encode(Interrupted())


def test_one_whose_constructor_fails_at_the_receiver():
    class Picky(Exception):
        def __reduce__(self):
            return Picky, ()

        def __init__(self, text):
            super().__init__(text)

    own, sent = Codec(Any, allow=[Picky]), Picky("a")
    assert_stands_for(own.decode(own.encode(sent)), sent)


def test_the_receiver_imports_nothing_for_it():
    code = """
import sys, typing, tokenwire
print(tokenwire.Codec(typing.Any).decode(sys.stdin.buffer.read()), "smtplib" in sys.modules)
"""
    import smtplib

    sent = codec.encode(smtplib.SMTPException("down"))
    output = subprocess.check_output([sys.executable, "-c", code], input=sent)
    assert output == b"smtplib.SMTPException: down False\n"


@pytest.mark.parametrize(
    "state",
    [
        {"str()": 1},
        {"str()": "", "traceback": []},
        {"str()": "", "cause": 1},
        {"str()": "", ("a list", "is no key"): 2},
    ],
    ids=str,
)
def test_a_state_that_no_sender_writes_is_refused(state):
    with pytest.raises(DecodeError):
        codec.decode(frame(instance("unknown.Error", state)))


def test_a_frame_that_ends_inside_one_is_refused():
    data = generous.encode([holding(Request("a")), ReadTimeout("late")])
    for size in range(len(data)):
        with pytest.raises(DecodeError):
            codec.decode(data[:size])


def test_nested_failures_are_not_read_again_without_end():
    error = None
    for _ in range(40):
        table = form(12, "types.SimpleNamespace", ["call", "state"], [[], {"error": error}])
        state = {"str()": "", "args": [table, instance("unknown.Class", None)]}
        error = instance("builtins.ValueError", state)
    assert type(codec.decode(frame(form(forged.TUPLE, error)))[0]) is RemoteError
