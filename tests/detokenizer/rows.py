"""Small batches for the tests, and short ways to say what came of them."""

from tokenwire.sglang._messages._failures import is_notice

A, B, C = b"abc"  # in the vocabulary "tiktoken"
LENGTH = {"type": "length", "length": 1}


def one_each(steps, requests, token=A, finish=None, **more):
    return steps.batch([steps.Row(request, [token], finish) for request in requests], **more)


def notice(sglang, rid):
    return sglang.transport.failures.notices("BatchTokenIDOutput", [(rid, None)], "lost")[0]


def summary(message):
    if is_notice(message):
        return "notice", message.rid
    return dict(zip(message.rids, message.output_strs, strict=True))


def summaries(sent):
    return {name: list(map(summary, messages)) for name, messages in sent.items()}
