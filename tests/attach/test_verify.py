"""What `doctor --verify` makes of code that is unknown."""

import re

import pytest

from tests.release import RELEASE
from tokenwire.sglang._attach import _parts, _releases, _survey, _verify
from tokenwire.sglang._attach._manifest import MANIFEST
from tokenwire.sglang._attach._units import UNITS

SURVEY = _survey.installed()
KNOWN = _releases.known()[".".join(map(str, RELEASE))]["digests"]
only_on_1_0 = pytest.mark.skipif(RELEASE < (1, 0), reason="the edits quote that release's code")


def test_the_installed_release_is_known():
    assert {name: SURVEY.code(UNITS[name]).digest for name in KNOWN} == KNOWN


# By part: the module, and a piece of its code with what it becomes.
IO, DETOKENIZER = "managers.io_struct", "managers.incremental_detokenize"
WORKERS, CONTROLLER = "managers.multi_tokenizer_mixin", "managers.data_parallel_controller"
STREAMER = "managers.scheduler_components.output_streamer"
SEND = "    return socket.send(msgpack_encode(obj), flags=flags)"
BROADCAST = "        data = pickle.loads(serialized_data)\n"
HARMLESS = {
    "messages": (IO, SEND, f"    if flags == 12345:\n        raise OSError\n{SEND}"),
    "ranks": ("utils.process_group", BROADCAST, f"        assert size\n{BROADCAST}"),
    "rows": (STREAMER, "or num_unsent >= stream_interval", "or stream_interval <= num_unsent"),
    "routers": (
        CONTROLLER,
        "self.total_requests[target_rank] += 1",
        "self.total_requests[target_rank] -= -1",
    ),
    "detokenizer": (DETOKENIZER, "len(text) > 1 and", "len(text) >= 2 and"),
}
HARMFUL = [
    {
        "messages": (IO, SEND, f"    global SENT; SENT = 1\n{SEND}"),
        "ranks": ("utils.process_group", BROADCAST, f"{BROADCAST}        data.reverse()\n"),
        "rows": (STREAMER, "or num_unsent >= stream_interval", "or num_unsent > stream_interval"),
        "routers": (
            CONTROLLER,
            'f"Choose worker {slot}"',
            "f\"Choose worker {setattr(req, 'priority', 1)}\"",
        ),
        "detokenizer": (DETOKENIZER, 'text.rfind(" ") + 1', 'text.rfind(" ")'),
    },
    {
        "messages": (
            IO,
            "data = socket.recv(flags=flags)",
            "data = socket.recv(flags=flags)[:-1]",
        ),
        "rows": (
            "managers.req",
            "self.request_stats_retraction_count != self.retraction_count",
            "True",
        ),
        "routers": (WORKERS, "zlib.crc32(key.encode())", "zlib.adler32(key.encode())"),
        "detokenizer": (
            "managers.detokenizer_manager",
            "else output[:pos]",
            "else output[: pos + 1]",
        ),
    },
    {
        "messages": (
            IO,
            "    return PickleWrapper(pickle.dumps(obj))",
            "    return PickleWrapper(pickle.dumps([obj]))",
        ),
        "rows": (STREAMER, "min(req.reasoning_tokens, len(output_ids_))", "req.reasoning_tokens"),
        "routers": (WORKERS, 'and recv_obj.mode == "abort"', 'and recv_obj.mode == "retract"'),
        "detokenizer": (
            "managers.detokenizer_manager",
            "token_steps=recv_obj.token_steps",
            "token_steps=None",
        ),
    },
]


@only_on_1_0
def test_unknown_code_that_gives_equal_results_can_be_trusted(copy):
    for edit in HARMLESS.values():
        copy.replace(*edit)

    done = copy.doctor("--verify")

    assert done.returncode == 0, done.stdout + done.stderr
    *each, together = re.findall(r"^TOKENWIRE_TRUST_CODE=(.+)$", done.stdout, re.M)
    assert (len(each), ",".join(each)) == (len(HARMLESS), together)
    assert re.search(
        r"^    sglang/srt/managers/io_struct.py:\d+: raise OSError$", done.stdout, re.M
    )
    assert "flags == 12345" not in done.stdout

    status, report = copy.report("--strict", TOKENWIRE_TRUST_CODE=" , ".join(each[:-1]).upper())
    off = [name for name, path in report["fast_paths"].items() if not path["on"]]
    assert (status, off) == (3, ["detokenizer"])


@only_on_1_0
@pytest.mark.parametrize(
    "edits", [HARMFUL[0], *(pytest.param(e, marks=pytest.mark.slow) for e in HARMFUL[1:])]
)
def test_verify_refuses_a_change_that_its_scenarios_reach(copy, edits):
    for edit in edits.values():
        copy.replace(*edit)

    status, report = copy.report("--verify")

    assert (status, report["trust_code"]) == (3, "")
    refused = {part["part"] for part in report["parts"] if part["refusal"]}
    assert refused - {"streams"} == edits.keys()  # whose scenario runs whole servers


def test_verify_brings_back_the_detokenizer_of_a_release_whose_digests_are_gone(use, monkeypatch):
    others = {
        name: release
        | {"digests": {u: d for u, d in release["digests"].items() if d != KNOWN.get(u)}}
        for name, release in _releases.known().items()
    }
    monkeypatch.setattr(_releases, "known", lambda: others)
    with pytest.raises(RuntimeError, match="doctor --verify"):
        use("native")

    report = _verify.verify()

    assert sorted(report.trusted) == sorted(KNOWN.values())
    use("native", TOKENWIRE_TRUST_CODE=KNOWN["sockets"])
    assert "is unknown" in SURVEY.why_not(_parts.DETOKENIZER)
    use("native", TOKENWIRE_TRUST_CODE=",".join(report.trusted))
    assert {
        SURVEY.why_not(entry.part) for entry in MANIFEST if entry.unit and SURVEY.has(entry.part)
    } == {None}
