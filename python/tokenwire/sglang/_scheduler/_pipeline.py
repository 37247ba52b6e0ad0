"""Requests from one pipeline stage to the next.

With `--pp-size`, each *stage* runs some of the model's layers, and relays the requests that it has
received to the next by gloo. By then it has queued them itself, so the next stage cannot leave one
out. The stages therefore make sure at start-up that each can read whatever another can write.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

from tokenwire import _settings
from tokenwire._errors import DecodeError
from tokenwire.sglang._messages import _features
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._scheduler._steps import Step, StepCodec


def point_to_point_pyobj(
    codec: StepCodec, stock: Callable[..., Any], data: Any, *args: Any, **kwargs: Any
) -> Any:
    """Stands in for SGLang's function. `stock` must have `codec` as its `pickle`."""
    sent = codec.pack_whole(data) if data and codec.is_step(data) else data
    result = stock(sent, *args, **kwargs)
    if not isinstance(result, Step):
        for frame in sent.large_frames() if isinstance(sent, Step) else ():
            result += stock(frame, *args, **kwargs)  # the sends that the caller must wait for
        return result
    for index in result.missing:
        result.read(index, functools.partial(stock, [], *args, **kwargs))
    if result.unread:
        raise DecodeError(f"the pipeline's stages disagree: {min(result.unread.values())}")
    _features.note_later_stage()
    return list(result)


def check_stages_agree(transport: Transport, group: Any) -> None:
    """A collective that raises unless all stages have the same messages and the same limits."""
    import torch

    registry = transport.callbacks.registry
    layouts = {
        registry.bind_class(cls).fingerprint for cls in transport.callbacks.catalog.messages()
    }
    rules = repr((sorted(layouts), sorted(_settings.allowed_classes()), _settings.max_depth()))
    digest = int.from_bytes(hashlib.sha256(rules.encode()).digest()[:7], "little")
    extremes = torch.tensor([digest, -digest])  # which become the greatest and minus the least
    torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX, group)
    if int(extremes.sum()):
        raise RuntimeError(
            "tokenwire: the pipeline's stages differ in their release of SGLang, "
            "in TOKENWIRE_ALLOW or in TOKENWIRE_MAX_DEPTH"
        )
