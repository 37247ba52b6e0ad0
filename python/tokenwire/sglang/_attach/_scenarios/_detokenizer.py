"""The detokenizer: each chunk of text, and every other field of each batch.

The answers are well-formed text. On broken bytes SGLang's loop sometimes repeats or drops a
character, and ours differs from it on purpose; docs/detokenizer.md lists those cases.
"""

import copy
import random
from collections.abc import Iterator
from typing import Any

import tokenizers
import torch
import transformers
from sglang.srt.managers import detokenizer_manager, io_struct

from tokenwire.sglang._attach._scenarios import _stand_ins, _steps, _traffic
from tokenwire.sglang._attach._scenarios._compare import expect_same, plain
from tokenwire.sglang._attach._scenarios._wiring import Driver, Recorder, Sent, Wiring
from tokenwire.sglang._detokenizer import _native_detokenizer

_WORDS = (" red", " Fox", "say", "END", ",", " ", "  ", "\n", "\t", "山", "川异", "é")
_SPECIAL = ("<s>", "</s>", "<tool>")
# A token for each of these ends inside a character, whose last byte is then a token of its own.
_CUT = ("é", "😀", " so é", "a b 😀", "山😀", "x\né")
_ANSWERS = 150
# The fields that say which tokens a row has, and how to decode them. The others get random values.
_OF_THE_STEP = (
    *("rids", "finished_reasons", "completion_tokens", "beam_search_output"),
    *("http_worker_ipcs", "detokenize_headers", "output_ids_flat", "output_ids_offsets"),
    *("decoded_texts", "decode_ids", "output_ids", "read_offsets", "no_stop_trim"),
    *("skip_special_tokens", "spaces_between_special_tokens"),
)


class Stage:
    """The native detokenizer beside SGLang's. With one tokenizer, its sink is named `tokenizer`."""

    def __init__(
        self, wiring: Wiring, tokenizer: Any, *, workers: bool = False, **attributes: Any
    ) -> None:
        transport = io_struct._tokenwire
        self.sender, receiver = wiring.pipe("steps")
        attributes.setdefault("recv_from_scheduler", receiver)
        if workers:
            transport.failures.endpoint = wiring.sink("back")
        else:
            attributes["send_to_tokenizer"] = wiring.target("tokenizer")
        self.manager = _stand_ins.detokenizer(tokenizer, **attributes)
        self.driver = Driver(_native_detokenizer.stage_for(transport, self.manager), wiring)

    def sent(self, message: Any) -> Sent:
        """What reaches each sink for a message or a frame."""
        if isinstance(message, bytes):
            return self.driver.decoded(self.driver.frames(self.sender, message))
        return self.driver.messages(self.sender, message)

    def native(self, batch: Any) -> Any:
        (output,) = self.sent(batch)["tokenizer"]
        return output

    def python(self, batch: Any) -> Any:
        return self.manager._request_dispatcher(copy.deepcopy(batch))


def detokenizer(seed: int) -> None:
    rng = random.Random(seed)
    tokenizer, pieces = _tokenizer()
    options = {"disable_tokenizer_batch_decode": seed % 2 == 1}
    with _stand_ins.server_options(), Wiring() as wiring, Recorder(detokenizer_manager) as recorder:
        ours = Stage(wiring, tokenizer, **options)
        theirs = _stand_ins.detokenizer(
            tokenizer, recv_from_scheduler=None, send_to_tokenizer="tokenizer", **options
        )
        for message in _messages(rng, tokenizer, pieces):
            expected = recorder.run(theirs.event_loop, copy.deepcopy(message))
            expect_same(plain(ours.sent(message)), plain(expected), "a step")


def _tokenizer() -> tuple[Any, list[list[int]]]:
    """A byte-level tokenizer, and runs of its ids that are whole characters."""
    split = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    words, cut = ([split.pre_tokenize_str(text)[0][0] for text in some] for some in (_WORDS, _CUT))
    runs = [[word] for word in words] + [[text[:-1], text[-1]] for text in cut]
    tokens = dict.fromkeys([*sorted(split.alphabet()), *(token for run in runs for token in run)])
    ids = {token: index for index, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, []))
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(list(_SPECIAL))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, clean_up_tokenization_spaces=False
    )
    special = [[len(ids) + index] for index in range(len(_SPECIAL))]
    outside = [[-1], [len(tokenizer)]]
    return tokenizer, [[ids[token] for token in run] for run in runs] + special + outside


def _answer(rng: random.Random, rid: str, tokenizer: Any, pieces: list[list[int]]) -> list[Any]:
    """The rows of one request. A step that ends inside a character is never followed by another."""
    whole = [piece for piece in pieces if len(piece) == 1]
    prompt = [token for (token,) in rng.choices(whole, k=rng.randrange(8))]
    route = rng.choice([None, "ipc:///worker"])
    request = _steps.Request(rid, prompt, route, *(rng.random() < 0.5 for _ in range(3)))
    steps: list[list[int]] = []
    for _ in range(rng.randrange(1, 12)):
        ids = [token for piece in rng.choices(pieces, k=rng.choice((1, 1, 3))) for token in piece]
        steps += [ids[:-1], ids[-1:]] if ids[1:] and rng.random() < 0.7 else [ids]
    steps.append([token for (token,) in rng.choices(whole[:-2], k=rng.choice((1, 3)))])

    last = tokenizer.decode(steps[-1])
    sent = tokenizer.decode([max(token, 0) for step in steps[:-1] for token in step])
    stops = [
        steps[-1][-1],
        "absent",
        None,
        *(stop for stop in (last, last[1:]) if stop not in sent),
    ]
    finish: Any = rng.choice(
        [{"type": "length", "length": 1}, {"type": "abort", "message": "", "status_code": None}]
        + [{"type": "stop", "matched": stop} for stop in stops]
    )
    return [_steps.Row(request, ids, finish if ids is steps[-1] else None) for ids in steps]


def _messages(rng: random.Random, tokenizer: Any, pieces: list[list[int]]) -> Iterator[Any]:
    """Requests come and go in a batch of up to 12, and their ids are used again."""
    running: dict[str, list[Any]] = {}
    for _ in range(_ANSWERS):
        rid = f"request-{rng.randrange(12)}"
        if rid not in running:
            running[rid] = _answer(rng, rid, tokenizer, pieces)
        rows = [answer.pop(0) for answer in running.values() if rng.random() < 0.9]
        running = {rid: answer for rid, answer in running.items() if answer}
        yield _steps.batch(rows, **_other_columns(rng, len(rows)))
        if rng.random() < 0.1:
            yield _traffic.batch(io_struct.BatchEmbeddingOutput, [None] * 2, rng)
        if running and rng.random() < 0.1 and hasattr(io_struct, "DetokenizeReleaseReq"):
            yield io_struct.DetokenizeReleaseReq(rid=running.popitem()[0])


def _other_columns(rng: random.Random, rows: int) -> dict[str, Any]:
    other = _traffic.batch(io_struct.BatchTokenIDOutput, [None] * rows, rng)
    columns = {n: getattr(other, n) for n in other.__struct_fields__ if n not in _OF_THE_STEP}
    tensors = [rng.choice([None, torch.arange(rng.randrange(9))]) for _ in range(rows)]
    return columns | {"routed_experts": rng.choice([None, tensors]), "indexer_topk": tensors}
