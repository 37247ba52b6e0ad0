"""How `top` finds and measures servers, on real processes that have SGLang's titles.

tests/c/cli/verdict_test.c has every verdict, and tests/server has top on SGLang itself.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .support import CONTROLS, is_printable, report, run, top_says, top_until

QUICK = ("top", "--interval", 0.01)
SECRET = "--api-key=not-for-the-screen"


def node(name, *children, does=""):
    return [name and f"sglang::{name}", does, *children]


def plain(*, http="", detokenizer="", scheduler=""):
    members = node("scheduler", does=scheduler), node("detokenizer", does=detokenizer)
    return node(None, *members, does=http)


def size_of(tree):
    return 1 + sum(map(size_of, tree[2:]))


@pytest.fixture
def launch():
    """Starts a tree, and returns its pids by name. That of the root is under None."""
    with contextlib.ExitStack() as stack:

        def launch(tree):
            program = Path(__file__).with_name("titled_processes.py")
            command = [sys.executable, program, json.dumps(tree), SECRET]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            root = stack.enter_context(subprocess.Popen(command, **pipes))
            started = [json.loads(root.stdout.readline()) for _ in range(size_of(tree))]
            names = {title.removeprefix("sglang::"): pid for title, pid in started if title}
            return names | {None: root.pid}

        yield launch


def roles_in(seen):
    return {row["pid"]: row["role"] for row in seen["cpu"]}


def row_of(seen, pid):
    (row,) = (row for row in seen["cpu"] if row["pid"] == pid)
    return row


def test_a_server_without_tokenwire_is_shown_but_not_its_arguments(launch):
    pids = launch(plain())
    seen = report(*QUICK, pids[None])

    assert {row["pid"]: (row["process"], row["role"], row["server"]) for row in seen["cpu"]} == {
        pids[None]: (Path(sys.executable).name, "http", pids[None]),
        pids["scheduler"]: ("scheduler", "scheduler", pids[None]),
        pids["detokenizer"]: ("detokenizer", "detokenizer", pids[None]),
    }
    assert [(row["server"], row["mode"]) for row in seen["servers"]] == [(pids[None], "off")]
    assert seen["processes"] == []
    assert SECRET not in json.dumps(seen)


def test_replicas_workers_and_their_routers_make_one_server(launch):
    roles = {
        None: "router",
        "data_parallel_controller": "router",
        "scheduler_DP0_TP0": "scheduler",
        "scheduler_DP1_TP0": "scheduler",
        "detokenizer_router": "router",
        "detokenizer": "detokenizer",
        "tokenizer_worker:1": "http",
        "tokenizer_worker:2": "http",
        "of_a_later_release": "other",
    }
    replicas = node("data_parallel_controller", *map(node, list(roles)[2:4]))
    pids = launch(node(None, replicas, *map(node, list(roles)[4:])))
    seen = report(*QUICK, pids[None])

    assert roles_in(seen) == {pids[name]: role for name, role in roles.items()}
    assert row_of(seen, pids["tokenizer_worker:2"])["process"] == "tokenizer_worker"
    assert [row["server"] for row in seen["servers"]] == [pids[None]]


def test_forks_and_untitled_helpers_are_left_out(launch):
    helper = node(None, does="spin()")  # a fork keeps its parent's title
    pids = launch(node(None, node("scheduler", helper), node("detokenizer", helper), helper))
    assert roles_in(report(*QUICK, pids[None])).keys() == set(pids.values())


def test_each_server_of_a_host_has_its_own_verdict(launch):
    busy, idle = launch(plain(http="talk(); spin()")), launch(plain())

    def verdicts(seen):
        return {row["server"]: row["verdict"] for row in seen["servers"]}

    top_until(
        os.getpid(),
        lambda seen: verdicts(seen).items() >= {(busy[None], "http"), (idle[None], "idle")},
    )
    assert verdicts(report(*QUICK)).keys() >= {busy[None], idle[None]}
    assert verdicts(report(*QUICK, idle[None])).keys() == {idle[None]}


def test_one_process_is_shown_with_the_verdict_on_its_whole_server(launch):
    pids = launch(plain(http="talk()", detokenizer="spin()"))
    seen = top_says(pids["scheduler"], "detokenizer")

    assert roles_in(seen) == {pids["scheduler"]: "scheduler"}
    assert f"The detokenizer ({pids['detokenizer']}) is the limit" in seen["servers"][0]["advice"]


def test_processes_that_spin_with_no_messages_are_an_idle_server(launch):
    pids = launch(plain(http="spin()", scheduler="spin()"))

    def both_are_full(seen):
        rows = row_of(seen, pids[None]), row_of(seen, pids["scheduler"])
        return all(row["loop"] + row["waiting"] > 0.9 for row in rows)

    assert top_until(pids[None], both_are_full)["servers"][0]["verdict"] == "idle"


@pytest.mark.parametrize(("http", "mode"), [("talk()", "off"), ("be_native()", "native")])
def test_a_server_with_messages_and_no_full_loop_gains_nothing(launch, http, mode):
    (server,) = top_says(launch(plain(http=http))[None], "neither")["servers"]

    assert server["mode"] == mode
    assert "No gain in throughput is to be expected" in server["advice"]


def test_another_threads_work_is_the_loop_only_in_a_router(launch):
    http = launch(plain(http="tokenize()"))[None]
    router = launch(node(None, node("tokenizer_worker:1", does="talk()"), does="tokenize()"))[None]

    (row,) = (r for r in top_until(http, lambda s: row_of(s, http)["cpu"])["cpu"] if r["cpu"])
    assert row["pid"] == http
    assert row["loop"] < row["cpu"] / 10
    assert f"({router})" in top_says(router, "router")["servers"][0]["advice"]


def test_a_loop_that_shares_its_core_is_full_though_it_runs_for_half_of_the_time(launch):
    pinned = f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); spin()"
    pids = launch(plain(http=f"talk(); {pinned}", scheduler=pinned))
    seen = top_says(pids[None], "http")

    assert row_of(seen, pids[None])["loop"] < 0.7
    assert "give the server more cores" in seen["servers"][0]["advice"]


def test_a_native_server_is_told_which_part_fell_back(launch):
    stats = "be_native(detokenizer='an odd tokenizer')"
    pids = launch(plain(http="be_native()", detokenizer=f"{stats}; spin()"))
    (server,) = top_says(pids[None], "detokenizer")["servers"]

    assert '"detokenizer" is not native (an odd tokenizer)' in server["advice"]


def mapping(path, size=4096):
    """A statement that maps a new file for good."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(bytes(size))
    return f"import mmap; os.kept = mmap.mmap(os.open({str(path)!r}, os.O_RDWR), 0)"


def test_counters_of_another_release_are_not_taken_for_pickle_mode(launch, tmp_path):
    pids = launch(plain(http=mapping(tmp_path / "1.counters", size=1272)))
    assert report(*QUICK, pids[None])["servers"][0]["mode"] is None


@pytest.mark.parametrize(("library", "verdict"), [("_server", "rust"), ("_multimodal", "unknown")])
def test_a_lone_scheduler_has_the_rust_front_end_or_is_a_later_node(
    launch, tmp_path, library, verdict
):
    loads = mapping(tmp_path / f"rust_extensions/{library}.cpython-311-x86_64-linux-gnu.so")
    pids = launch(node(None, node("scheduler", does=loads)))
    seen = report(*QUICK, pids[None])

    assert roles_in(seen) == {pids[None]: "other", pids["scheduler"]: "scheduler"}
    assert seen["servers"][0]["verdict"] == verdict


def test_an_engine_whose_workers_have_no_titles_is_not_said_to_have_room(launch):
    pids = launch(plain(http="talk()"))
    arguments = Path(f"/dev/shm/multi_tokenizer_args_{pids[None]}")
    arguments.touch()
    try:
        seen = top_says(pids[None], "unknown", "neither")
    finally:
        arguments.unlink()

    assert "workers cannot be found" in seen["servers"][0]["advice"]


def test_a_title_cannot_give_orders_to_the_terminal(launch):
    name = f"open('/proc/self/comm', 'wb').write({CONTROLS.encode()[:4] + bytes([255])!r})"
    pids = launch(node(None, node(f"scheduler{CONTROLS}%s%n{'é' * 100}"), does=name))
    text = run(*QUICK, pids[None]).stdout.decode()

    assert r"  \u001b[2J?  " in text
    assert r"scheduler\u001b[2J" in text
    assert "%s%n" in text
    assert is_printable(text)
