"""Whether this SGLang routes by rules that src/sglang implements.

Rules are code, and no schema shows them. So each router is known by a digest of the functions
that hold its rules, as they are when its loop starts: a later release, a local edit, a subclass or
a plugin's hook all change it. Run as a program, this module prints the digests.
"""

import hashlib
import importlib
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

CONTROLLER = "sglang.srt.managers.data_parallel_controller"
WORKERS = "sglang.srt.managers.multi_tokenizer_mixin"

_SPLIT = (
    "SocketMapping",
    "_handle_output_by_index",
    "_extract_field_by_index",
    "_extract_field_by_indices",
    "_extract_output_ids_by_indices",
    "_extract_pooled_hidden_states_by_index",
    "row_output_ids",
)
_GROUPED_SPLIT = (*_SPLIT, "_split_batch_by_key", "_handle_output_by_indices")


class Rules(NamedTuple):
    module: str
    cls: str
    helpers: tuple[str, ...]  # in the module, in one release or another
    digests: tuple[str, ...]
    unrelated: tuple[str, ...] = ()  # how the methods start that have no part in routing
    static: tuple[str, ...] = ()  # static and class methods that have a part


DATA_PARALLEL = Rules(
    CONTROLLER,
    "DataParallelController",
    ("DPBudget", "is_health_check_generate_req"),
    (
        "71ec2444555687ed",  # 0.5.18, 0.5.19
        "83723b68ac7cd232",  # 0.5.20, 0.5.21
        "fc3f3dfbc240c38a",  # 0.5.22
        "30ef0ac0ca744974",  # 0.5.23
        "367ea98f66c2270a",  # 1.0.1
    ),
    ("launch_", "_broadcast_", "_receive_ports", "_reply_ports", "__init__"),
)
TOKENIZERS = Rules(
    WORKERS,
    "MultiTokenizerRouter",
    (*_SPLIT, "PendingAbortTable", "PushedToRanks", "tokenized_requests"),
    (
        "e4b28584c8e36dfe",  # 0.5.18
        "785d4c28f01308c1",  # 0.5.19, 0.5.20
        "7bf708de011d4bd8",  # 0.5.21
        "5a777843feb13546",  # 0.5.22
        "4f4fe0233b890fbb",  # 0.5.23
        "4ba90bc7c6d3e393",  # 1.0.1
    ),
)
DETOKENIZERS = Rules(
    WORKERS,
    "MultiDetokenizerRouter",
    _GROUPED_SPLIT,
    (
        "7b3ac25d6343bd44",  # 0.5.18
        "b3d81bb27e9751e2",  # 0.5.19
        "d58d04489d9c9842",  # 0.5.20
        "745d08917899c2c1",  # 0.5.21
        "3fcb8ddf0dce5c9a",  # 0.5.22
        "1beefeb597cf52a6",  # 0.5.23
        "16bf34cf6ae45986",  # 1.0.1
    ),
)
DETOKENIZER_SPLIT = Rules(
    WORKERS,
    "MultiHttpWorkerDetokenizerMixin",
    (*_GROUPED_SPLIT, "_send_output_to_tokenizer_workers"),
    (
        "3bf0ac2dca894a91",  # 0.5.18
        "e7b69643f1d33349",  # 0.5.19, 0.5.20
        "e84203401cd6276c",  # 0.5.21
        "081dfdbd841f271c",  # 0.5.22
        "1f9be5b810f3914c",  # 0.5.23
        "991f9b4c3acd4628",  # 1.0.1
    ),
)

# A router knows a message by its name, where SGLang would take a subclass for its base.
_OPEN_TO_SUBCLASSES = ("BaseReq", "BaseBatchReq")
_HARMLESS_WRAPPERS = (
    "contextlib",
    *(
        f"tokenwire.sglang.{name}"
        for name in ("_routers._loops", "_attach._processes", "_detokenizer._loop")
    ),
)


def _code_lines(function: Any) -> Iterator[str]:
    while function.__globals__["__name__"] in _HARMLESS_WRAPPERS:
        function = function.__wrapped__
    # By its code, or any other wrapper would pass for what it wraps.
    for line in inspect.getsource(function.__code__).splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            yield line


def _methods(cls: type, like: type, unrelated: tuple[str, ...] = ()) -> list[Any]:
    """What `cls` has for each method of `like`."""
    names = (name for name in sorted(vars(like)) if not name.startswith(unrelated))
    return [getattr(cls, name) for name in names if inspect.isfunction(vars(like)[name])]


def digest(rules: Rules, cls: type | None = None) -> str:
    """`cls` is the class that is running, if that may be a subclass."""
    module = importlib.import_module(rules.module)
    base = getattr(module, rules.cls)
    functions = _methods(cls or base, base, rules.unrelated)
    functions += [getattr(cls or base, name) for name in rules.static if hasattr(base, name)]
    for helper in filter(None, (getattr(module, name, None) for name in rules.helpers)):
        functions += _methods(helper, helper) if isinstance(helper, type) else [helper]
    text = "\n".join(line for function in functions for line in _code_lines(function))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def why_unknown(rules: Rules, cls: type, messages: list[type]) -> str | None:
    """The reason to keep SGLang's loop for the router `cls`, or None if there is none."""
    try:
        if digest(rules, cls) not in rules.digests:
            return "its code is not that of a release whose rules tokenwire knows"
    except (OSError, TypeError, AttributeError) as error:
        return f"its code cannot be compared with the releases that tokenwire knows ({error})"
    for message in messages:
        base = message.__mro__[1]
        if base in messages and base.__name__ not in _OPEN_TO_SUBCLASSES:
            return f"the message {message.__qualname__} extends {base.__name__}"
    return None


if __name__ == "__main__":
    for rules in (DATA_PARALLEL, TOKENIZERS, DETOKENIZERS, DETOKENIZER_SPLIT):
        print(rules.cls, digest(rules))
