"""Many streams on one server, of which most have a client that misbehaves.

Each step's text names its request and its number, so a byte in the wrong place cannot pass.
"""

import contextlib
import itertools
import os
import random
import signal
import socket
import struct
from unittest import mock

import psutil
from sglang.srt.entrypoints import http_server
from sglang.srt.managers import io_struct

from tokenwire.sglang._attach._scenarios import _steps
from tokenwire.sglang._attach._scenarios._http_client import ROUTES, Client, streamed

from .support import LENGTH, text_batch, texts_of

# How a client reads, and what it does in the middle of its answer.
HABITS = [
    *[("promptly", None)] * 6,
    ("slowly", None),
    ("at the end", None),
    ("at the end", "resets"),
    *[("promptly", deed) for deed in ("resets", "closes", "half-closes")] * 2,
    *[("promptly", deed) for deed in ("asks again", "asks again", "asks early", "asks early")],
]
LEAVING = ("resets", "closes", "half-closes")
BUFFER_SIZE = 16_000
BACKLOG = 300_000  # the size of an answer that is read late, which overflows every buffer
LATE_ROWS = 3  # that a scheduler sends for a request before it acts on an abort


def shrink_send_buffers():
    """In a server's process. Linux would otherwise hold megabytes for a client that has stopped."""

    def reserve(server_args, reserve=http_server._reserve_http_socket):
        listener = reserve(server_args)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_SIZE)
        return listener

    mock.patch.object(http_server, "_reserve_http_socket", reserve).start()


class Answer:
    def __init__(self, number, client, habit, steps, deed_at):
        self.number, self.client, self.route = number, client, ROUTES[number % len(ROUTES)]
        self.reads, self.deed = habit
        self.steps, self.deed_at = steps, deed_at
        self.request = None  # once the scheduler has it
        self.texts = []
        self.has_lost_client = False
        self.rows_since_abort = None
        client.request(self.route, streamed(self.route, "Tell me", number))

    def next_row(self):
        padding = "" if self.reads == "promptly" else "-" * (BACKLOG // self.steps)
        self.texts.append(f"({self.number}.{len(self.texts)}{padding})")
        is_last = len(self.texts) == self.steps and not self.has_lost_client
        return self.request, self.texts[-1], LENGTH if is_last else None

    def has_last_text(self):
        self.client.read()
        return self.texts[-1].encode() in self.client.received

    def check(self, response):
        texts = texts_of(self.route, response)
        if self.has_lost_client:
            assert texts == self.texts[: len(texts)]
            assert not response.is_complete
        elif self.reads == "promptly":
            assert (texts, response.is_complete) == (self.texts, True)
        else:
            assert ("".join(texts), response.is_complete) == ("".join(self.texts), True)
        return len(texts)


class Crowd(contextlib.ExitStack):
    """`run` raises if a client gets wrong bytes or has to wait, or if an abort is missing."""

    def __init__(self, front, seed, steps, connect=Client):
        super().__init__()
        self._front, self._rng, self._steps = front, random.Random(seed), steps
        self._connect, self._numbers = connect, itertools.count(1)
        self._waiting, self._running = {}, {}  # by number, and by the scheduler's id
        self._descriptors = {}  # the server's, by the port of the client
        self.answers = []
        self.merged_answers = 0
        """Those with fewer events than steps, which shows that the server's buffers were full."""

    @property
    def reused_descriptors(self):
        return len(self._descriptors) - len(set(self._descriptors.values()))

    def run(self, streams):
        for habit in itertools.islice(itertools.cycle(HABITS), streams):
            self._ask(habit)
        self._admit(streams)
        for step in itertools.count():
            if not self._running:
                break
            self._step(step)
        self._check_responses()

    def _ask(self, habit=HABITS[0], client=None):
        if client is None:
            client = self.enter_context(contextlib.closing(self._connect(self._front.port)))
        is_first = not self._running
        steps = self._steps if is_first and habit[1] != "asks again" else self._steps // 2
        deed_at = steps if habit[1] == "asks again" else self._rng.randrange(steps // 3, steps)
        answer = Answer(next(self._numbers), client, habit, steps, deed_at)
        self._waiting[answer.number] = answer
        self.answers.append(answer)

    def _admit(self, count=0):
        for message in self._front.receive(count):
            if isinstance(message, io_struct.AbortReq):
                answer = self._running[message.rid]
                assert answer.has_lost_client, "a request was aborted although its client is there"
                answer.rows_since_abort = 0
            else:
                answer = self._waiting.pop(message.sampling_params.max_new_tokens)
                answer.request = _steps.Request(message.rid, list(message.input_ids))
                self._running[message.rid] = answer

    def _step(self, step):
        answers = list(self._running.values())
        doers = [each for each in answers if each.deed and len(each.texts) == each.deed_at]
        leavers = [each for each in doers if each.deed in LEAVING]
        if leavers and step % 4 == 0:
            self._note_descriptors()
        # At every other step, the server finds the lost clients and their rows at the same moment.
        with self._stopped_server() if step % 2 else contextlib.nullcontext():
            for answer in leavers:
                self._leave(answer)
            if not step % 2:
                self._front.settle()
                self._replace(leavers)
                self._front.settle()
            self._front.post(text_batch([answer.next_row() for answer in answers]))
        if step % 2:
            self._replace(leavers)
        self._front.send()

        prompt = [each for each in answers if each.reads == "promptly" and not each.has_lost_client]
        self._front.wait_until(lambda: all(map(Answer.has_last_text, prompt)), "each event")
        for answer in answers:
            if answer.reads == "slowly" and step % 8 == 7:
                answer.client.read()
            self._go_on(answer)
        self._admit()
        self._expect_aborts()

    def _go_on(self, answer):
        if answer.deed in ("asks again", "asks early") and len(answer.texts) == answer.deed_at:
            self._ask(client=answer.client)
        if answer.rows_since_abort is not None:
            answer.rows_since_abort += 1
            if answer.rows_since_abort == LATE_ROWS:
                self._front.post(io_struct.AbortReq(rid=answer.request.rid))
                del self._running[answer.request.rid]
        elif len(answer.texts) == answer.steps and not answer.has_lost_client:
            del self._running[answer.request.rid]

    def _expect_aborts(self):
        """They must have come by the time that the server is idle, and not by a later timer."""
        lost = [each for each in self._running.values() if each.has_lost_client]
        assert [(a.route, a.reads, a.deed) for a in lost if a.rows_since_abort is None] == []

    @contextlib.contextmanager
    def _stopped_server(self):
        os.kill(self._front.pids["http"], signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self._front.pids["http"], signal.SIGCONT)

    def _leave(self, answer):
        answer.has_lost_client, connection = True, answer.client.socket
        if answer.deed == "half-closes":
            socket.socket.shutdown(connection, socket.SHUT_WR)  # which leaves TLS able to read
            return
        if answer.deed == "resets":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        answer.client.close()

    def _replace(self, leavers):
        for _ in leavers:
            self._ask()

    def _note_descriptors(self):
        for each in psutil.Process(self._front.pids["http"]).net_connections("tcp4"):
            if each.raddr:
                self._descriptors[each.raddr.port] = each.fd

    def _check_responses(self):
        assert not self._waiting
        by_client = {}
        for answer in self.answers:
            by_client.setdefault(answer.client, []).append(answer)
        unfinished = {c: len(its) for c, its in by_client.items() if c.socket.fileno() >= 0}

        def all_ended():
            for client in [c for c, count in unfinished.items() if c.has_answers(count)]:
                del unfinished[client]
            return not unfinished

        self._front.wait_until(all_ended, "the ends of the responses")
        for client, answers in by_client.items():
            responses = client.responses()
            if not responses and answers[0].has_lost_client:
                continue  # it read nothing
            for answer, response in zip(answers, responses, strict=True):
                events = answer.check(response)
                self.merged_answers += events < answer.steps and not answer.has_lost_client
