"""Two hosts: network namespaces of this test's own, joined by a cable that can be pulled."""

import contextlib
import shutil
import subprocess
import time
import uuid

import pytest

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # reserved for examples, and routed nowhere
ENDPOINT = f"tcp://{ADDRESSES[0]}:5555"


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True, text=True)


@pytest.fixture
def hosts():
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    names = [f"tokenwire-{uuid.uuid4().hex[:12]}" for _ in ADDRESSES]
    with contextlib.ExitStack() as stack:
        try:
            for name in names:
                ip("netns", "add", name)
                stack.callback(ip, "netns", "delete", name)
            ip("-n", names[0], "link", "add", "cable", "type", "veth", "peer", "cable2")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.strip()}")
        ip("-n", names[0], "link", "set", "cable2", "netns", names[1], "name", "cable")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
        yield names


def set_cable(hosts, state):
    for name in hosts:
        ip("-n", name, "link", "set", "cable", state)


@pytest.mark.parametrize(("receives", "sends"), [("c", "c"), ("c", "python"), ("python", "c")])
def test_a_partition_that_heals_loses_nothing(hosts, peer, keys, receives, sends):
    near, far = (("ip", "netns", "exec", name) for name in hosts)
    receiver = peer(receives, "receive", f"@{ENDPOINT}", keys=keys, under=near)
    sender = peer(sends, "send", ENDPOINT, keys=keys, under=far)
    assert receiver.endpoint == ENDPOINT

    # The first partition is before they have met, and the second cuts their connection's path.
    for numbers in (range(200), range(200, 400)):
        set_cable(hosts, "down")
        sender.send(numbers)
        sender.reach(numbers[-1])
        time.sleep(0.5)
        assert len(receiver.numbers()) == numbers[0]
        set_cable(hosts, "up")
        receiver.expect(range(numbers.stop))
