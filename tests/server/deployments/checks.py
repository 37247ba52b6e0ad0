"""What the tests of every deployment check."""

import re

from ..audit import Audit
from ..client import wait_until
from ..scenarios import SCENARIOS
from .plugin.unpickled import MARK

WITHOUT_HIDDEN_STATES = [name for name in SCENARIOS if "hidden_state" not in name]
MOONCAKE_OVER_TCP = {"MC_FORCE_TCP": "1", "MOONCAKE_PROTOCOL": "tcp"}

_MESSAGES = re.compile(r"sglang\.srt\.(?:managers|sampling|observability|disaggregation)\.\S+")


def unpickled_messages(server):
    """The classes of requests, outputs and their parts that some process has unpickled."""
    return set(re.findall(rf"{MARK}({_MESSAGES.pattern})", server.log()))


def assert_on_tokenwire(server, roles, idle=()):
    """These are the processes, all but the `idle` decode with tokenwire, and none met a pickle."""
    audit = Audit(server, "native")
    wait_until(lambda: sorted(audit.idle_processes().values()) == sorted(idle))

    assert sorted(audit.roles().values()) == sorted([*roles, *idle])
    assert sorted(audit.idle_processes().values()) == sorted(idle)
    assert unpickled_messages(server) == set()
    audit.assert_clean()


def generated(answer):
    """The part of a `/generate` answer that does not tell how the server is built."""
    if isinstance(answer, list):
        return [generated(one) for one in answer]
    meta_info = answer["meta_info"]
    counts = ("prompt_tokens", "completion_tokens", "finish_reason")
    kept = [*counts, *(key for key in meta_info if key.endswith("logprobs") and meta_info[key])]
    return {key: answer[key] for key in ("text", "output_ids")} | {k: meta_info[k] for k in kept}
