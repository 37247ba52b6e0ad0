"""Plays a script of answers on a front end, as its clients and its scheduler."""

import contextlib
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from sglang.srt.managers import io_struct
from sglang.srt.utils.weight_versions import WeightVersionSpan

from tokenwire import _core
from tokenwire.sglang._attach._scenarios import _steps
from tokenwire.sglang._attach._scenarios._answers import COLUMNS, Answer, Ending, Oddity, Script
from tokenwire.sglang._attach._scenarios._front_end import FrontEnd
from tokenwire.sglang._attach._scenarios._http_client import MESSAGES, Client, streamed

Connect = Callable[[int], Client]
"""Given a port."""

_FINISH_REASONS: dict[Ending, dict[str, Any]] = {
    Ending.LENGTH: {"type": "length", "length": 7},
    Ending.STOP_TOKEN: {"type": "stop", "matched": 1},
    Ending.STOP_TEXT: {"type": "stop", "matched": "END"},
    Ending.ABORTED_ROW: {"type": "abort", "message": "Aborted", "status_code": None},
}


def failure(rid: str, mode: str) -> Any:
    """A failure notice, or in pickle mode the abort that must give a client the same bytes."""
    status = HTTPStatus.INTERNAL_SERVER_ERROR
    reason = msgspec.msgpack.decode(_core.notice_reason(b"BatchStrOutput", b"it was cut short"))
    reason["status_code"] = status if mode == "pickle" else status.value
    return io_struct.AbortReq(rid=rid, finished_reason=reason, abort_message=reason["message"])


class _Choice:
    """One request at the scheduler. The choices of an answer take turns, since SGLang sends the
    events of one step in no fixed order."""

    def __init__(self, answer: Answer, message: Any, index: int) -> None:
        self.answer, self.wants_logprobs = answer, message.return_logprob
        self.request = _steps.Request(message.rid, list(message.input_ids))
        self.dp_rank, self.retractions = answer.dp_rank, 0
        turns = answer.fields.get("n", 1)
        steps = answer.steps[: len(answer.steps) // turns]
        self.steps = {index + number * turns: step for number, step in enumerate(steps)}
        self.last = max(self.steps)
        # An error ends the whole response, and leaves the other choice to an abort.
        self.ending = answer.ending if turns == 1 else Ending.LENGTH

    def is_cut_off(self, now: int) -> bool:
        return now == self.last and self.ending not in _FINISH_REASONS


def play(front: FrontEnd, script: Script, name: str, connect: Connect = Client) -> list[Client]:
    """Returns a closed client for each answer. `name` goes into the ids of the requests."""
    with contextlib.ExitStack() as stack:
        clients, choices = [], []
        for number, answer in enumerate(script.answers):
            clients.append(stack.enter_context(contextlib.closing(connect(front.port))))
            has_id = answer.route != MESSAGES and "n" not in answer.fields
            fields = answer.fields | ({"rid": f'{name}-{number}","text":"é'} if has_id else {})
            prompt = "Tell me" + " of the sea" * (number % 4)
            clients[-1].request(answer.route, streamed(answer.route, prompt, 100, **fields))
            messages = _admit(front, clients[-1], answer.fields.get("n", 1))
            choices += [_Choice(answer, message, i) for i, message in enumerate(messages)]

        for now in range(max(choice.last for choice in choices) + 1):
            if now in script.new_weights:
                update_weights(front, script.new_weights[now], connect)
            front.send(*_messages([each for each in choices if now in each.steps], now, front.mode))
            for client in clients:
                client.read()
        front.wait_until(lambda: all(each.has_answers() for each in clients), "the last events")
        front.receive()  # the aborts of the requests that failed
    return clients


def _admit(front: FrontEnd, client: Client, choices: int) -> list[Any]:
    """The messages that the scheduler gets for the request that `client` has just sent."""
    found: list[Any] = []

    def has_all() -> bool:
        for message in front.receive():
            if isinstance(message, io_struct.AbortReq):
                continue
            if message.sampling_params.max_new_tokens:
                found.append(message)
            else:  # before several choices, SGLang has the prompt put into the cache
                request = _steps.Request(message.rid, list(message.input_ids))
                front.send(_steps.batch([_steps.Row(request, [], _FINISH_REASONS[Ending.LENGTH])]))
        _check_waiting(client)
        return len(found) == choices

    front.wait_until(has_all, "a request to reach the scheduler")
    return found


def _check_waiting(client: Client) -> None:
    if client.has_answers():
        raise RuntimeError(f"a request was refused: {bytes(client.received)!r}")


def update_weights(front: FrontEnd, version: str, connect: Connect = Client) -> None:
    def has_asked() -> bool:
        _check_waiting(client)
        kind = io_struct.UpdateWeightVersionReqInput
        return any(isinstance(message, kind) for message in front.receive())

    with contextlib.closing(connect(front.port)) as client:
        body = {"new_version": version, "abort_all_requests": False}
        client.request("/update_weight_version", body)
        front.wait_until(has_asked, "the new weight version to reach the scheduler")
        front.send(io_struct.UpdateWeightVersionReqOutput())
        front.wait_until(client.has_answers, "the new weight version")


def _messages(choices: Sequence[_Choice], now: int, mode: str) -> list[Any]:
    """Rows share a batch, unless they go different ways or have an oddity of a whole batch."""
    messages = []
    batches: dict[object, list[_Choice]] = {}
    for choice in choices:
        step, rid = choice.steps[now], choice.request.rid
        if choice.is_cut_off(now):
            is_failure = choice.ending is Ending.FAILURE
            messages.append(failure(rid, mode) if is_failure else io_struct.AbortReq(rid=rid))
        else:
            is_alone = step.oddity in (Oddity.NO_RANKS, Oddity.CUSTOMIZED_INFO)
            batches.setdefault(rid if is_alone else step.text is None, []).append(choice)
    return messages + [_batch(some, now) for some in batches.values()]


def _batch(choices: Sequence[_Choice], now: int) -> Any:
    steps = [choice.steps[now] for choice in choices]
    rows = [
        _steps.Row(c.request, step.ids, _FINISH_REASONS[c.ending] if now == c.last else None)
        for c, step in zip(choices, steps, strict=True)
    ]
    batch = _steps.batch(rows, reasoning_tokens=[step.reasoning_tokens for step in steps])
    if any(choice.wants_logprobs for choice in choices):
        asked = [s.ids if c.wants_logprobs else [] for c, s in zip(choices, steps, strict=True)]
        batch.output_token_logprobs_idx = asked
        batch.output_token_logprobs_val = [[-token / 8 for token in ids] for ids in asked]
    if steps[0].text is not None:
        batch = _steps.with_texts(batch, [step.text or "" for step in steps])
    for row, choice in enumerate(choices):
        _complete(batch, row, choice, now)
    return batch


def _complete(batch: Any, row: int, choice: _Choice, now: int) -> None:
    """Gives a row its rank, its counts and its oddity."""

    def put(column: str, value: object) -> None:
        values = getattr(batch, column) or [None] * len(batch.rids)
        values[row] = value
        setattr(batch, column, values)

    step = choice.steps[now]
    choice.retractions += step.oddity is Oddity.RETRACTION
    if step.oddity is Oddity.RETRACTION or (batch.request_stats and batch.request_stats[row]):
        counts = {"retraction_count": choice.retractions, "cached_tokens": 3 + choice.retractions}
        put("request_stats", msgspec.structs.replace(_steps.stats(choice.request), **counts))
    if step.oddity is Oddity.OTHER_RANK:
        choice.dp_rank = None if choice.dp_rank else 1
    put("dp_ranks", choice.dp_rank)

    spans = [WeightVersionSpan(version="older", start=0, end=1)]
    match step.oddity:
        case Oddity.COLUMN if step.column == "token_steps":  # which has no None for the other rows
            batch.token_steps = [COLUMNS[step.column]] * len(batch.rids)
        case Oddity.COLUMN:
            put(step.column, COLUMNS[step.column])
        case Oddity.WEIGHT_VERSIONS:
            put("weight_versions", spans)
        case Oddity.PREFILL_WEIGHT_VERSIONS:
            put("prefill_weight_versions", spans)
        case Oddity.NO_RANKS:
            batch.dp_ranks = None
        case Oddity.CUSTOMIZED_INFO:
            batch.customized_info = {"score": [[0.5] * len(step.ids)]}
