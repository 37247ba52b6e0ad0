"""Whatever happens to a receiver, no message is repeated, reordered or damaged."""

import signal

import pytest

from tests.server.client import wait_until

pytestmark = pytest.mark.parametrize("style", ["c", "python", "asyncio"])

MANY = range(1000)
LIMIT = 10


def test_a_slow_receiver_gets_everything(peer, style, ipc):
    receiver = peer(style, "receive", f"@{ipc}", limit=LIMIT, pause_ms=1)
    peer(style, "send", ipc, limit=LIMIT).send(range(300))
    receiver.expect(range(300))


def test_messages_wait_for_a_late_binder(peer, style, ipc):
    sender = peer(style, "send", ipc)
    sender.send(MANY)
    sender.expect(MANY)
    peer(style, "receive", f"@{ipc}").expect(MANY)


def test_a_paused_receiver_does_not_hold_up_a_sender_with_no_limit(peer, style, ipc):
    receiver, sender = peer(style, "receive", f"@{ipc}"), peer(style, "send", ipc)
    sender.send(MANY[:1])
    receiver.reach(0)
    receiver.pause()
    sender.send(MANY[1:])
    sender.expect(MANY)
    assert sender.remarks() == []
    receiver.resume()
    receiver.expect(MANY)


@pytest.fixture
def stalled(peer, style, ipc):
    """A paused receiver, and a sender whose limited queue is full."""
    receiver = peer(style, "receive", f"@{ipc}", limit=LIMIT)
    sender = peer(style, "send", ipc, limit=LIMIT)
    sender.send(MANY[:1])
    receiver.reach(0)
    receiver.pause()
    sender.send(MANY[1:])
    sender.wait_for(lambda: sender.lines()[-2:] == ["full", "full"])
    return sender, receiver


def test_a_limited_queue_pushes_back_and_loses_nothing(stalled):
    sender, receiver = stalled
    assert LIMIT <= len(sender.numbers()) < len(MANY)  # the kernel's buffers hold some
    receiver.resume()
    receiver.expect(MANY)


def interrupt(peer, times):
    def signalled():
        peer.process.send_signal(signal.SIGUSR1)
        return peer.remarks().count("signal") >= times

    wait_until(signalled)
    assert signalled()


def test_a_signal_during_a_call_loses_and_repeats_nothing(stalled):
    sender, receiver = stalled
    interrupt(sender, 3)
    receiver.resume()
    interrupt(receiver, 3)
    receiver.expect(MANY)
    sender.expect(MANY)


def test_a_killed_receiver_takes_only_what_had_left_the_sender(stalled, peer, style, ipc):
    sender, first = stalled
    accepted = len(sender.numbers())
    first.kill()
    second = peer(style, "receive", f"@{ipc}")
    second.reach(MANY[-1])

    resumed_at = second.numbers()[0]
    first.expect([0])
    second.expect(MANY[resumed_at:])
    assert 1 < resumed_at < accepted, "those in the kernel are lost, and those in the queue are not"


def test_a_sender_that_binds_loses_its_queue_for_a_killed_receiver(peer, style, ipc):
    sender, first = peer(style, "send", f"@{ipc}"), peer(style, "receive", ipc)
    sender.send(MANY[:1])
    first.reach(0)
    first.pause()
    sender.send(MANY[1:])
    sender.reach(MANY[-1])
    first.kill()

    second = peer(style, "receive", ipc)
    later = iter(range(len(MANY), 10**6))
    second.wait_for(lambda: sender.send([next(later)]) or second.numbers())
    sender.send([last := next(later)])
    second.expect(range(second.numbers()[0], last + 1))
    assert second.numbers()[0] >= len(MANY)
