"""SGLang's Python is the oracle, chunk for chunk. Where it is wrong, the tokenizer is."""

import dataclasses
import itertools
import random
import re

import msgspec
import pytest

from .vocabularies import TEXTS

MAX_WAIT = 16  # steps for which the stage holds back whole characters
BAD = "\ufffd"
TRAINED = ["llama-2", "llama-3", "gemma", "tiktoken", "tiktoken-added"]
FROM_MAKERS = ["meta-llama-3", "meta-llama-4"]
FROM_MAKERS += ["mistral-tekken", "mistral-sentencepiece", "mistral-mode-sentencepiece"]
WITH_BYTE_FALLBACK = ["llama-2", "gemma", "mistral-sentencepiece"]
PUBLISHED = ["openai-community/gpt2", "google-t5/t5-small"]
PUBLISHED += [
    pytest.param(f"FacebookAI/{name}", marks=pytest.mark.slow)
    for name in ("roberta-base", "xlm-roberta-base")
]
LENGTH = {"type": "length", "length": 1}


@dataclasses.dataclass
class Answer:
    request: object
    steps: list
    finish: dict
    is_text: bool  # its tokens are those of a text, and it starts and ends at whole characters
    native: list = dataclasses.field(default_factory=list)
    python: list = dataclasses.field(default_factory=list)


class Traffic:
    def __init__(self, manager, steps, seed):
        self.manager, self.tokenizer, self.size = manager, manager.tokenizer, manager.vocab_size
        self.steps, self.rng = steps, random.Random(seed)
        self.texts = [self.tokenizer.encode(text, add_special_tokens=False) for text in TEXTS]
        self.special = getattr(self.tokenizer, "all_special_ids", [self.size - 1])
        self.seen = [*itertools.chain(*self.texts)]

    def decode(self, ids, request):
        """The tokenizer's text for all of `ids` at once, when it is called as SGLang calls it."""
        known = [i if 0 <= i < self.size else 0 for i in ids]
        return self.manager._grouped_batch_decode([known], [request.skip_special_tokens], [True])[0]

    def random_id(self):
        pools = (range(self.size), self.seen, self.special, range(self.size - 4, self.size))
        outside = (-1, self.size, 2**32)
        return self.rng.choice(self.rng.choices((*pools, outside), (8, 12, 2, 1, 0.3))[0])

    def answer(self, rid):
        rng = self.rng
        ids = [*itertools.chain(*rng.choices(self.texts, k=2))]
        start = rng.randrange(len(ids) // 2) * (rng.random() < 0.9)
        may_cut = rng.random() < 0.3  # a character, at either end of the prompt's tail
        while not may_cut and BAD in self.tokenizer.decode(ids[:start][-self.steps.PROMPT_TAIL :]):
            start -= 1
        prompt, output = ids[:start], ids[start : start + rng.randrange(1, 50)]
        options = [rng.random() < 0.5 for _ in range(3)]
        request = self.steps.Request(rid, prompt, None, *options)
        is_text = rng.random() < 0.5
        if not is_text:
            share = rng.choice((0.1, 1))
            output = [self.random_id() if rng.random() < share else i for i in output]
        ends = (self.decode(ids, request)[-1:] for ids in (prompt, prompt + output))

        text = self.decode(output, request)
        at = rng.randrange(len(text) + 1) if rng.random() < 0.3 else max(0, len(text) - 4)
        stops = (output[-1], text[at : at + rng.randrange(4)], "absent", [1, 2], None)
        finish = rng.choice(
            [LENGTH, LENGTH, {"type": "abort", "message": "Aborted", "status_code": None}]
            + [{"type": "stop", "matched": stop} for stop in stops]
        )
        widths = rng.choice(((1,), (1,), (0, 1, 1, 2, 3), (4, 20)))
        steps = []
        while output:
            width = rng.choice(widths)
            steps, output = [*steps, output[:width]], output[width:]
        return Answer(request, steps, finish, is_text and BAD not in ends and finish is LENGTH)

    def truth(self, answer, trim):
        """The tokenizer's own text for the answer: whole, and up to its stop."""
        request, output = answer.request, [*itertools.chain(*answer.steps)]
        output = trim(
            [i if 0 <= i < self.size else 0 for i in output], answer.finish, request.no_stop_trim
        )
        before = self.decode(request.prompt, request)
        text = self.decode([*request.prompt, *output], request)
        if not text.startswith(before):  # a character that the prompt starts is the prompt's
            starts = (self.decode(request.prompt[:-cut], request) for cut in (1, 2, 3))
            start = next(filter(text.startswith, (before[:-1], *starts)), None)
            if start is None or not before.endswith(BAD):
                return None, None
            before = text[: len(start) + 1]
        text = text[len(before) :]
        return text, trim(text, answer.finish, request.no_stop_trim)


def run(stage, traffic, count):
    """Requests come and go in a batch of up to 24. Their ids are used again."""
    rng, steps = traffic.rng, traffic.steps
    running, finished = {}, []
    while len(finished) < count:
        rid = f"request-{rng.randrange(24)}" * rng.choice((1, 1, 4))
        if rid not in running:
            running[rid] = traffic.answer(rid)
        answers = [answer for answer in running.values() if rng.random() < 0.9]
        rows = []
        for answer in answers:
            done = len(answer.native)
            is_last = done == len(answer.steps) - 1
            rows.append(
                steps.Row(answer.request, answer.steps[done], answer.finish if is_last else None)
            )
            if is_last:
                finished.append(running.pop(answer.request.rid))
        batch = steps.batch(rows)
        native, python = stage.native(batch), stage.python(batch)
        assert native == msgspec.structs.replace(python, output_strs=native.output_strs)
        for answer, ours, theirs in zip(
            answers, native.output_strs, python.output_strs, strict=True
        ):
            answer.native.append(ours)
            answer.python.append(theirs)
    return finished


def waits_too_long(traffic, answer):
    ids, waited = list(answer.request.prompt), 0
    for step in answer.steps:
        ids += step
        waited = waited + 1 if traffic.decode(ids, answer.request).endswith(BAD) else 0
        if waited > MAX_WAIT:
            return True
    return False


def check(traffic, answer, trim, spoils_runs):
    whole, truth = traffic.truth(answer, trim)
    joined = "".join(answer.native)
    if answer.is_text:
        assert joined == truth, answer
    if answer.native == answer.python:
        return
    # A run that is cut at either end of the prompt's tail is spoilt for SGLang from the start. It
    # agrees with the tokenizer then only by luck: the run is spoilt anyway, or lies past the stop.
    tail = traffic.decode(answer.request.prompt[-traffic.steps.PROMPT_TAIL :], answer.request)
    is_right = "".join(answer.python) == truth
    if is_right and spoils_runs and BAD in tail:
        is_right = BAD not in whole and whole == truth
    assert not is_right or waits_too_long(traffic, answer), answer
    if truth is None:  # a bad byte has spoilt the end of the prompt
        assert spoils_runs, answer
    elif spoils_runs and BAD in whole:  # or perhaps characters that had been sent
        pattern = ".*".join(map(re.escape, re.split(f"{BAD}+", truth)))
        assert truth != whole or re.fullmatch(pattern, joined, re.S), answer
    else:  # what was sent before a stop was found stays sent
        assert joined == truth or (
            truth + whole[len(truth) : len(joined)] == joined and not answer.native[-1]
        ), answer


@pytest.mark.parametrize("count", [250, pytest.param(4000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TRAINED + PUBLISHED + FROM_MAKERS)
def test_the_chunks_are_sglangs_unless_those_are_wrong(stage_for, steps, name, count):
    stage = stage_for(name)
    traffic = Traffic(stage.manager, steps, seed=count)

    answers = run(stage, traffic, count)

    for answer in answers:
        check(traffic, answer, stage.manager.trim_matched_stop, name in WITH_BYTE_FALLBACK)
    assert sum(answer.native == answer.python for answer in answers) > 0.8 * count


def test_cleaned_up_chunks_join_to_the_tokenizers_text(stage_for, steps):
    stage = stage_for("t5-cleaned")
    tokenizer, rng = stage.manager.tokenizer, random.Random(0)
    tokens = ["▁", "▁", "'", "'", ".", "?", "!", ",", "n", "t", "m", "s", "ve", "r", "e", "▁say"]
    ids = tokenizer.convert_tokens_to_ids(tokens)
    outputs = [rng.choices(ids, k=12) for _ in range(500)]
    requests = [steps.Request(str(number)) for number in range(len(outputs))]

    texts = [
        stage.native(
            steps.batch(
                [
                    steps.Row(r, o[i : i + 1], LENGTH if i == 11 else None)
                    for r, o in zip(requests, outputs, strict=True)
                ]
            )
        ).output_strs
        for i in range(12)
    ]

    assert [*map("".join, zip(*texts, strict=True))] == tokenizer.batch_decode(outputs)


# Single cases


@pytest.fixture
def chunks(stage_for, steps):
    """The native chunks and SGLang's. A step is a list of tokens, or of ids, or some bytes."""

    def chunks(name, sequence, finish=LENGTH, prompt=(), **options):
        stage = stage_for(name)
        vocabulary = getattr(stage.manager.tokenizer, "vocab", None)

        def ids_of(step):
            if isinstance(step, bytes) and name == "tiktoken":
                return list(step)
            tokens = [f"<0x{byte:02X}>" for byte in step] if isinstance(step, bytes) else step
            return [t if isinstance(t, int) else vocabulary[t] for t in tokens]

        request = steps.Request("r", ids_of(prompt), **options)
        native, python = [], []
        for number, step in enumerate(sequence, 1):
            row = steps.Row(request, ids_of(step), finish if number == len(sequence) else None)
            batch = steps.batch([row])
            native += stage.native(batch).output_strs
            if number < 50:  # its work may grow
                python += stage.python(batch).output_strs
        return native, python

    return chunks


def test_no_character_is_sent_twice(chunks):
    native, python = chunks("tiktoken", ["x 山".encode() + b"\xe5", b"\xb1\xb1k\xc3", b"\xa9"])

    assert native == ["x 山", "", "山ké"]
    assert "".join(python) == "x 山山山ké"


@pytest.mark.parametrize("name", ["tiktoken", "llama-2"])
@pytest.mark.parametrize("step", [b"\x80", BAD.encode()], ids=["stray-byte", "true-replacement"])
def test_text_that_never_settles_keeps_flowing(chunks, name, step):
    native, python = chunks(name, [step] * 1000)

    assert native == [""] * MAX_WAIT + [BAD * (MAX_WAIT + 1)] + [BAD] * (999 - MAX_WAIT)
    assert set(python) == {""}


def test_tokens_that_decode_to_nothing_leave_no_trace(chunks):
    native, _ = chunks("llama-2", [b"\xc3", *[["<s>"]] * 500, b"\xa9", ["▁fox"]])

    assert native == [""] * 501 + ["é", " fox"]


@pytest.mark.parametrize("name", ["tiktoken", "llama-2"])
def test_a_character_across_steps_arrives_whole(chunks, name):
    data = "😀😃".encode()

    native, python = chunks(name, [data[:6], data[6:], b""])

    assert native == python == ["", "😀😃", ""]


def test_a_bad_byte_does_not_rewrite_what_was_sent(chunks):
    native, python = chunks("llama-2", [b"\xc3\xa9", b"\x80", ["▁fox"]])

    assert native == python == ["é", "", f"{BAD}{BAD} fox"]


def test_a_prompts_end_that_is_cut_inside_a_character_spoils_nothing(chunks):
    native, python = chunks("llama-2", ["异".encode()], prompt="域域".encode())

    assert (native, python) == (["异"], [BAD * 3])


def test_a_character_that_the_prompt_starts_takes_no_other_with_it(chunks):
    native, python = chunks("llama-2", [b"\x9f", ["▁fox"]], prompt=b"\xe5\x9f")

    assert ("".join(native), "".join(python)) == (" fox", "fox")


def test_ids_outside_the_vocabulary_are_token_zero(chunks):
    native, python = chunks("openai-community/gpt2", [[-1], [50257], [2**32], ["Ġred"]])

    assert native == python == ["!", "!", "!", " red"]


@pytest.mark.parametrize(
    ("name", "tokens", "text"),
    [
        ("llama-2", ["▁red", "▁fox"], "red fox"),
        ("llama-2", ["▁", "▁red"], " red"),
        ("llama-2", ["<s>", "▁red"], "red"),
        ("gemma", ["▁red"], " red"),
        ("google-t5/t5-small", ["▁", "▁red", "▁"], " red "),
        ("openai-community/gpt2", ["Ġred"], " red"),
        ("t5-cleaned", ["▁say", "▁", "'", "s", "o"], "say'so"),
        ("t5-cleaned", ["▁say", "▁", "▁", "▁", "▁", "."], "say   ."),
    ],
)
def test_spaces_are_as_the_tokenizer_decodes_them_together(chunks, name, tokens, text):
    native, _ = chunks(name, [[token] for token in tokens])

    assert "".join(native) == text


@pytest.mark.parametrize(("keeps", "text"), [(False, "a"), (True, "aEND")])
def test_a_stop_among_several_tokens_ends_the_text(chunks, keeps, text):
    stop = {"type": "stop", "matched": "END"}

    native, python = chunks("openai-community/gpt2", [["a", "END", "b"]], stop, no_stop_trim=keeps)

    assert native == python == [text]
