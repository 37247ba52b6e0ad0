"""The native data-parallel controller makes the decisions that SGLang's makes."""

import pytest
import torch
import zmq

from tests.links import is_in_pool
from tokenwire import _pool, _stats
from tokenwire.sglang._attach._scenarios import _controller, _stand_ins
from tokenwire.sglang._attach._scenarios._compare import plain
from tokenwire.sglang._attach._scenarios._traffic import request

from .wiring import SEEDS


@pytest.fixture(autouse=True)
def _options(sglang):
    with _stand_ins.server_options():
        yield


def summary(sent):
    return {name: [(type(m).__name__, m.rid) for m in some] for name, some in sent.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_traffic_goes_where_sglang_sends_it(seed):
    _controller.controller(seed)  # which raises at the first difference


@pytest.fixture
def two_ranks(sglang, wiring):
    targets = [wiring.target("rank0"), wiring.target("rank1")]
    return _controller.native_controller(wiring, "round_robin", targets)


def generate(sglang, rid="request", **fields):
    return request(sglang.io.TokenizedGenerateReqInput, rid, **fields)


def test_a_request_is_forwarded_byte_for_byte(sglang, two_ranks):
    driver, sender = two_ranks
    frame = sglang.transport.encode(generate(sglang, input_text="é"))

    assert driver.frames(sender, frame) == {"rank0": [frame]}


@pytest.mark.parametrize(
    ("rank", "reason"),
    [(5, "data-parallel rank 5 is not active"), ("1", "routed_dp_rank must be an integer")],
)
def test_the_abort_of_an_unroutable_request_says_why_and_names_its_worker(
    sglang, wiring, two_ranks, rank, reason
):
    driver, sender = two_ranks
    route = wiring.sink("worker")
    message = generate(sglang, "r\ud800", routed_dp_rank=rank, http_worker_ipc=route)

    [notice] = sglang.transport.failures.notices(
        type(message).__name__, [("r\ud800", route)], reason
    )
    assert driver.messages(sender, message) == {"worker": [notice]}
    assert (driver.router.totals.unrouted, driver.router.totals.dropped) == (1, 0)


def test_requests_that_share_a_value_each_get_it(sglang, two_ranks):
    driver, sender = two_ranks
    common = {"weights": torch.arange(4)}
    items = [generate(sglang, f"r{i}", time_stats=[common, common]) for i in range(2)]

    sent = driver.messages(sender, sglang.io.BatchTokenizedGenerateReqInput(batch=items))

    assert plain(sent) == plain({"rank0": items[:1], "rank1": items[1:]})
    first, second = sent["rank1"][0].time_stats
    assert first is second


def test_a_stock_frame_is_routed(sglang, two_ranks):
    driver, sender = two_ranks
    frame = sglang.io._msgpack_encoder.encode(sglang.io.FlushCacheReqInput(rid="flush"))

    expected = [sglang.io.FlushCacheReqInput(rid="flush")]
    assert driver.decoded(driver.frames(sender, frame)) == {"rank0": expected, "rank1": expected}


def test_junk_is_logged_counted_and_dropped(sglang, two_ranks, caplog):
    driver, sender = two_ranks
    good = sglang.transport.encode(generate(sglang))
    other_layout = good[:10] + bytes([good[10] ^ 1]) + good[11:]
    junk = [b"", b"\x01", b"\xc1", b"\x92\xa1X\x01", good[:-1], good + b"\0", other_layout]
    counted = _stats.own().dropped_decode

    sent = [summary(driver.decoded(driver.frames(sender, frame))) for frame in junk]
    assert sent == [{}] * 4 + [{"back": [("AbortReq", "request")]}] * 3
    assert driver.frames(sender, good) == {"rank0": [good]}
    assert _stats.own().dropped_decode - counted == len(junk)
    assert caplog.text.count("dropped a frame") == len(junk)
    assert "layout" in caplog.text


def test_a_rank_that_is_not_connected_holds_up_only_its_own_requests(sglang, wiring):
    late = wiring.socket(zmq.PUSH, "late", bind=True)
    driver, sender = _controller.native_controller(
        wiring, "round_robin", [late, wiring.target("rank1")]
    )
    driver.waits_for_peers = False
    sent = [summary(driver.messages(sender, generate(sglang, f"r{i}"))) for i in range(4)]
    assert [list(some) for some in sent] == [[], ["rank1"], [], ["rank1"]]

    wiring.sink("late", bind=False)
    driver.run_until(lambda totals: totals.encoded == 4)
    assert [m.rid for m in driver.decoded(driver.sent())["late"]] == ["r0", "r2"]


def test_requests_for_a_rank_that_died_are_aborted(sglang, wiring):
    dead = wiring.socket(zmq.PUSH, "dead", bind=True)
    driver, sender = _controller.native_controller(
        wiring, "follow_bootstrap_room", [dead, wiring.target("rank1")]
    )
    driver.waits_for_peers = False
    assert driver.messages(sender, generate(sglang, "before", bootstrap_room=2)) == {}

    [before] = driver.messages(sender, sglang.io.ActiveRanksOutput(status=[False, True]))["back"]
    [after] = driver.messages(sender, generate(sglang, "after", bootstrap_room=4))["back"]

    assert (before.rid, after.rid) == ("before", "after")
    assert before.abort_message == "tokenwire: its data-parallel rank went down"
    assert after.abort_message == "tokenwire: data-parallel rank 0 is not connected"


class TestPooledBuffers:
    IMAGE = torch.arange(2**20, dtype=torch.float32)

    @pytest.fixture
    def route(self, sglang, wiring):
        """Send a message to a controller, of whose ranks the first two have links."""
        plain = wiring.target("rank2")
        wiring.links = True
        ranks = [wiring.target("rank0"), wiring.target("rank1"), plain]
        sinks = [wiring.sinks[f"rank{i}"] for i in range(3)]
        driver, sender = _controller.native_controller(wiring, "round_robin", ranks)

        def route(message):
            expected = driver.router.totals.decoded + 1
            sglang.transport.send(sender, message, 0)
            driver.run_until(lambda totals: totals.decoded == expected)
            return lambda rank: sglang.transport.receive(sinks[rank], 0).time_stats

        return route

    def test_pass_to_a_rank_with_no_copy(self, sglang, route):
        image = route(generate(sglang, time_stats=self.IMAGE))(0)
        assert is_in_pool(image)
        assert torch.equal(image, self.IMAGE)

    def test_stay_pooled_when_a_batch_is_taken_apart_but_not_for_plain_zeromq(self, sglang, route):
        items = [generate(sglang, f"r{i}", time_stats=self.IMAGE + i) for i in range(3)]
        images = list(map(route(sglang.io.BatchTokenizedGenerateReqInput(batch=items)), range(3)))
        assert list(map(is_in_pool, images)) == [True, True, False]
        assert all(torch.equal(image, self.IMAGE + i) for i, image in enumerate(images))

    def test_reach_both_of_two_requests_that_share_one(self, sglang, route):
        items = [generate(sglang, f"r{i}", time_stats=self.IMAGE) for i in range(2)]
        first, second = map(route(sglang.io.BatchTokenizedGenerateReqInput(batch=items)), range(2))
        assert is_in_pool(first)
        first.zero_()
        assert torch.equal(second, self.IMAGE)

    def test_are_given_back_when_the_request_is_refused(self, sglang, route):
        route(generate(sglang, time_stats=self.IMAGE, routed_dp_rank=9))
        held = _pool.bytes_held()
        assert held > 0
        for _ in range(5):
            route(generate(sglang, time_stats=self.IMAGE, routed_dp_rank=9))
        assert _pool.bytes_held() <= held
