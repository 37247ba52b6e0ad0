"""Two versions of a service run side by side, as they do halfway through a deployment."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

SERVICE = Path(__file__).with_name("service.py")
VERSIONS = ("old", "new")
COUNT = 200


def test_old_and_new_senders_reach_old_and_new_receivers_and_nothing_is_lost(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    endpoints = {version: f"ipc://{folder}/{version}" for version in VERSIONS}
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, SERVICE, *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            return process

        receivers = {v: start(v, "receive", 2 * COUNT, endpoints[v]) for v in VERSIONS}
        senders = [start(v, "send", COUNT, *endpoints.values()) for v in VERSIONS]
        arrived = {v: json.loads(p.communicate(timeout=120)[0]) for v, p in receivers.items()}
        assert [sender.wait(120) for sender in senders] == [0, 0]

    for receiver, reports in arrived.items():
        for sender in VERSIONS:
            own = "sent" if sender == receiver else "default"
            expected = [[sender, number, True, own] for number in range(COUNT)]
            assert [report for report in reports if report[0] == sender] == expected
