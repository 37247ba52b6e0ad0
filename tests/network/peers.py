"""Processes that send or receive numbered messages of 8 KiB, in C or in Python.

A peer prints its endpoint, and then the number of each message that it has sent, or received
intact. It prints "full" when a send times out, "signal" on SIGUSR1, and any error; and goes on.
A sender takes its numbers from standard input.
"""

import os
import signal
import subprocess

from tests.server.client import wait_until

NATIVE = {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "native"}


class Peer:
    def __init__(self, command, log, keys):
        self._log = log
        env = os.environ | NATIVE | ({} if keys is None else {"TOKENWIRE_CURVE": str(keys)})
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, command)), env=env, stdin=subprocess.PIPE, stdout=output, bufsize=0
            )

    def lines(self):
        return self._log.read_text().split("\n")[:-1]

    def numbers(self):
        return [int(line) for line in self.lines() if line.isdecimal()]

    def remarks(self):
        return [line for line in self.lines()[1:] if not line.isdecimal()]

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.lines()[-5:]

    @property
    def endpoint(self):
        """Or the error that it stopped with."""
        self.wait_for(self.lines)
        return self.lines()[0]

    def send(self, numbers):
        self.process.stdin.write("".join(f"{number}\n" for number in numbers).encode())

    def reach(self, number):
        self.wait_for(lambda: number in self.numbers())

    def expect(self, numbers):
        """It handles exactly these, once each and in order."""
        self.reach(numbers[-1])
        assert self.numbers() == list(numbers)
        assert set(self.remarks()) <= {"full", "signal"}

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
