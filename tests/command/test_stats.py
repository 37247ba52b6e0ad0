import pytest

from .support import (
    CONTROLS,
    RECEIVED,
    SCHEMA,
    SENT,
    STOCK,
    abort,
    encode,
    entry,
    is_printable,
    join,
    recording,
    report,
    run,
    split,
)


def test_types_have_counts_sizes_and_rates():
    small, large = encode(abort("a"), abort("b", abort_message="x" * 1000))
    stats = report("stats", stdin=recording(entry(SENT, 0, small), entry(SENT, 500, large)))
    total = len(small) + len(large)
    assert stats["types"] == [
        {
            "type": "AbortReq",
            "count": 2,
            "bytes": total,
            "largest": len(large),
            "mean": total // 2,
            "count_per_s": pytest.approx(4),
            "bytes_per_s": pytest.approx(2 * total),
        }
    ]
    assert stats["fields"][0] == {"type": "AbortReq", "field": "abort_message", "bytes": 1 + 1003}


def test_a_frames_file_has_sizes_and_no_rates():
    types = report("stats", *SCHEMA, STOCK)["types"]
    assert sum(row["bytes"] for row in types) == sum(map(len, split(STOCK.read_bytes())))
    assert {row["count_per_s"] for row in types} == {None}


def test_a_timeline_crosses_processes(tmp_path):
    (frame,) = encode(abort("a"))
    sent = [entry(SENT, 10, frame), entry(SENT, 40, frame)]
    (tmp_path / "b.twr").write_bytes(recording(*sent, process="tokenizer"))
    (tmp_path / "a.twr").write_bytes(recording(entry(RECEIVED, 12, frame)))
    steps = [
        (row["process"], row["direction"], row["count"], row["first_ms"], row["last_ms"])
        for row in report("stats", tmp_path)["timelines"]
    ]
    assert steps == [("tokenizer", "sent", 2, 0, 30), ("scheduler", "received", 1, 2, 2)]


def test_timelines_stop_at_their_limit_and_say_so():
    stream = join(*encode(*map(abort, "abc")))
    rows = report("stats", *SCHEMA, "--requests=2", stdin=stream)["timelines"]
    assert [row["rid"] for row in rows] == ["a", "b"]
    assert "first 2 requests" in run("stats", *SCHEMA, "--requests=2", stdin=stream).stderr


def test_a_table_escapes_control_characters():
    stream = recording(entry(SENT, 0, *encode(abort(CONTROLS))), process=CONTROLS)
    table = run("stats", stdin=stream).stdout.decode()
    assert is_printable(table)
    assert table.splitlines()[1].count("\\u009b") == 2
