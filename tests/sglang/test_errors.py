"""A message that cannot be encoded or decoded ends the requests that it names, and no others."""

import asyncio
import pickle
import threading
from unittest import mock

import pytest
import torch
import zmq
from sglang.srt.managers import io_struct

from tests.sglang.messages import batch, request
from tokenwire import DecodeError, EncodeError
from tokenwire.sglang._messages import _failures

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


class Unknown:
    pass


def junk():
    return [b"", b"\x01", b"\xc0", b"junk", b"\x90", b"\x91\xa4Nope", pickle.dumps([1])]


def damaged(message):
    """Frames for `message` that cannot be decoded, each with a word of the cause."""
    good = io_struct.msgpack_encode(message)
    yield good[:-3], "at byte"
    yield good + b"\x00", "at byte"
    if (header := good.find(b"\xd7T\x01", 0, 6)) > 0:
        yield good[: header + 4] + b"\x01" * 6 + good[header + 10 :], "layout"


def drain(socket, sender):
    """All that `sender` has sent."""
    sender.send(io_struct.msgpack_encode(io_struct.FreezeGCReq()))
    return list(iter(lambda: io_struct.sock_recv(socket), io_struct.FreezeGCReq()))


def rows_of(message):
    """Each row of a batch by its id, in a form that does not depend on the others."""
    rows = {}
    for i, rid in enumerate(message.rids):
        flat, offsets = (getattr(message, f"output_ids_{n}", None) for n in ("flat", "offsets"))
        info = message.customized_info
        info = pickle.loads(info.data) if isinstance(info, io_struct.PickleWrapper) else info
        rows[rid] = (
            list(message.output_ids[i] if flat is None else flat[offsets[i] : offsets[i + 1]]),
            message.completion_tokens[i],
            {key: column[i] for key, column in info.items()},
        )
    return rows


def assert_is_notice(notice, rid, cause):
    reason = notice.finished_reason
    assert (type(notice), notice.rid) == (io_struct.AbortReq, rid)
    assert (reason["type"], reason["status_code"]) == ("abort", 500)
    assert cause in reason["message"]


def test_a_request_that_cannot_be_encoded_raises_and_sends_nothing(native, connect):
    sender, receiver = connect()
    with pytest.raises(EncodeError, match=r"custom_params\['x'\]: .*Unknown .*TOKENWIRE_ALLOW"):
        io_struct.sock_send(sender, request({"custom_params": {"x": Unknown()}}))
    io_struct.sock_send(sender, request(rid="next"))
    assert io_struct.sock_recv(receiver).rid == "next"


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("value", "setting"),
    [("x" * 20_000, "MAX_FRAME"), (nested(300), "MAX_DEPTH")],
    ids=["size", "depth"],
)
@pytest.mark.parametrize("size", [1, 3])
def test_a_refused_request_is_counted_and_logged_and_names_the_setting(
    use, counters, connect, caplog, value, setting, size
):
    use("native", TOKENWIRE_MAX_FRAME="10000")
    sender, _ = connect()
    requests = [request(rid=str(n)) for n in range(1, size)]
    message = request({"custom_params": {"x": value}})
    if requests:
        message = io_struct.BatchTokenizedGenerateReqInput(batch=[*requests, message])
    with pytest.raises(EncodeError, match=f"limit of .*TOKENWIRE_{setting}") as refusal:
        io_struct.sock_send(sender, message)
    assert counters().failed_encode == size
    assert str(refusal.value) in caplog.text


def test_a_cause_keeps_its_letters_and_loses_its_control_characters(native, caplog):
    cause = "é漢\n\x1b[2J\0\x9b\ud800" + "漢" * 1000
    (notice,) = io_struct._tokenwire.failures.notices("BatchStrOutput", [("r", None)], cause)
    assert notice.abort_message.startswith("tokenwire: é漢??[2J???\\ud800漢")
    assert len(notice.abort_message.encode()) == len("tokenwire: ") + 1000
    assert notice.abort_message in caplog.text


@pytest.mark.parametrize("mode", ["native", "compat"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [(Unknown(), "TOKENWIRE_ALLOW"), (bytes(20_000), "limit of 10000")],
    ids=["class", "size"],
)
def test_a_bad_row_fails_alone_and_in_its_place(use, connect, mode, bad, cause):
    use(mode, TOKENWIRE_MAX_FRAME="10000")
    sender, receiver = connect()
    info = {"k": [[bad if row in (1, 5) else row] for row in range(7)]}
    sent = batch(7, customized_info=io_struct.wrap_as_pickle(info))
    sent.http_worker_ipcs = [f"ipc://{row}" for row in range(7)]
    io_struct.sock_send(sender, sent)

    rows, order = {}, []
    for message in drain(receiver, sender):
        if isinstance(message, io_struct.AbortReq):
            row = sent.rids.index(message.rid)
            assert_is_notice(message, sent.rids[row], cause)
            assert message.http_worker_ipc == f"ipc://{row}"
            order.append(message.rid)
        else:
            rows |= rows_of(message)
            order += message.rids
    assert order == sent.rids
    assert rows == {
        rid: row for rid, row in rows_of(sent).items() if row[2]["k"] in ([0], [2], [3], [4], [6])
    }


def test_the_failure_of_a_row_names_the_field_the_class_and_the_remedy(counters, connect, caplog):
    sender, receiver = connect()
    io_struct.sock_send(sender, batch(1, customized_info={"k": [[Unknown()]]}))
    reason = io_struct.sock_recv(receiver).finished_reason["message"]
    assert "BatchTokenIDOutput.customized_info['k']" in reason
    assert f"set TOKENWIRE_ALLOW={Unknown.__module__}.Unknown" in reason
    assert counters().failed == 1
    assert reason in caplog.text


@pytest.mark.parametrize("mode", ["native", "compat"])
def test_a_batch_over_the_frame_limit_goes_in_parts(use, connect, mode):
    use(mode, TOKENWIRE_MAX_FRAME="10000")
    sender, receiver = connect()
    info = {"k": [[bytes([row]) * 4000] for row in range(9)]}
    sent = batch(9, customized_info=io_struct.wrap_as_pickle(info))
    io_struct.sock_send(sender, sent)
    parts = drain(receiver, sender)
    assert len(parts) > 1
    assert [row for part in parts for row in rows_of(part).items()] == list(rows_of(sent).items())


def test_stacked_hidden_states_go_in_parts_with_their_rows(use, connect):
    use("native", TOKENWIRE_MAX_FRAME="10000")
    sender, receiver = connect(tcp=True)
    states = torch.rand(5, 1000)
    fields = dict.fromkeys(io_struct.BatchEmbeddingOutput.__struct_fields__)
    fields |= {"rids": list("abcde"), "pooled_hidden_states": [states]}
    io_struct.sock_send(sender, io_struct.BatchEmbeddingOutput(**fields))
    got = [state for part in drain(receiver, sender) for state in part.pooled_hidden_states]
    assert torch.equal(torch.stack(got), states)


def test_a_batch_of_requests_goes_in_parts_or_not_at_all(use, connect):
    use("native", TOKENWIRE_MAX_FRAME="10000")
    sender, receiver = connect()
    requests = [request(rid=str(n), input_text="x" * 4000) for n in range(5)]
    io_struct.sock_send(sender, io_struct.BatchTokenizedGenerateReqInput(batch=requests))
    assert [r.rid for part in drain(receiver, sender) for r in part.batch] == list("01234")

    requests[4].input_text *= 3
    with pytest.raises(EncodeError, match="limit of 10000"):
        io_struct.sock_send(sender, io_struct.BatchTokenizedGenerateReqInput(batch=requests))
    assert drain(receiver, sender) == []


def test_msgpack_encode_replaces_nothing(native):
    with pytest.raises(EncodeError, match="Unknown is not an allowed class"):
        io_struct.msgpack_encode(batch(2, customized_info={"k": [[1], [Unknown()]]}))


def test_a_control_reply_that_cannot_be_encoded_is_reported_to_its_caller(
    native, connect, way_back
):
    sender, receiver = connect()
    notices = way_back()
    reply = io_struct.GetInternalStateReqOutput(
        internal_state={"a": Unknown()}, http_worker_ipc="w"
    )
    io_struct.sock_send(sender, reply)
    notice = io_struct.sock_recv(notices)
    assert_is_notice(notice, "", "Unknown is not an allowed class")
    assert (notice.finished_reason["lost"], notice.http_worker_ipc) == (type(reply).__name__, "w")
    assert drain(receiver, sender) == []


def test_a_router_fails_the_request_that_it_cannot_pass_on(native, connect, way_back):
    sender, _ = connect()
    notices = way_back()
    io_struct.sock_send(sender, request({"custom_params": {"x": Unknown()}}, rid="r"))
    assert_is_notice(io_struct.sock_recv(notices), "r", "Unknown")


@pytest.mark.parametrize("mode", ["native", "compat"])
def test_a_damaged_request_is_failed_by_the_way_back(use, connect, way_back, mode):
    use(mode)
    sender, receiver = connect()
    notices = way_back()
    requests = [request(rid=rid, http_worker_ipc="w") for rid in "ab"]
    both = io_struct.BatchTokenizedGenerateReqInput(batch=requests)
    for message, rids in ((requests[0], "a"), (both, "ab")):
        for frame, cause in damaged(message):
            sender.send(frame)
            assert drain(receiver, sender) == []
            for rid in rids:
                notice = io_struct.sock_recv(notices)
                assert_is_notice(notice, rid, cause)
                assert notice.http_worker_ipc == "w"


@pytest.mark.parametrize("mode", ["native", "compat"])
def test_the_reader_of_outputs_gets_notices_in_place_of_a_damaged_batch(use, connect, mode):
    use(mode)
    sender, receiver = connect()
    io_struct._tokenwire.failures.outputs_socket = receiver.FD
    sent = batch(3)
    for frame, cause in damaged(sent):
        sender.send(frame)
        for notice, rid in zip(drain(receiver, sender), sent.rids, strict=True):
            assert_is_notice(notice, rid, cause)


def test_a_notice_is_sent_even_if_its_id_is_over_the_frame_limit(use, connect, way_back):
    frame = (use("native"), io_struct.msgpack_encode(request(rid="r" * 3000)))[1]
    use("native", TOKENWIRE_MAX_FRAME="2000")
    sender, receiver = connect()
    notices = way_back()
    sender.send(frame)
    assert drain(receiver, sender) == []
    use("native", TOKENWIRE_MAX_FRAME="20000")
    assert_is_notice(io_struct.sock_recv(notices), "r" * 3000, "limit of 2000")


def test_a_damaged_rpc_is_answered_on_its_own_socket(native, connect):
    engine, scheduler = connect(zmq.DEALER, zmq.DEALER)
    engine.rcvtimeo = 20_000
    engine.send(io_struct.msgpack_encode(io_struct.RpcReqInput(method="save")) + b"\0")
    assert drain(scheduler, engine) == []
    scheduler.send(io_struct.msgpack_encode(io_struct.RpcReqOutput(success=True, message=""))[:-1])
    for lost in ("RpcReqInput", "RpcReqOutput"):
        reply = io_struct.sock_recv(engine)
        assert not reply.success
        assert f"a {lost} could not be decoded" in reply.message


def test_junk_cannot_flood_the_log(counters, connect, caplog):
    sender, receiver = connect()
    with mock.patch.object(_failures, "time", monotonic_ns=lambda: 0):
        for _ in range(500):
            sender.send(b"junk")
        assert drain(receiver, sender) == []
    assert (counters().dropped, len(caplog.records)) == (500, 20)
    sender.send(b"junk")
    drain(receiver, sender)
    assert "480 more lines were left out of the log" in caplog.text


@pytest.mark.parametrize("asynchronous", [False, True])
def test_junk_is_logged_counted_and_dropped(counters, connect, caplog, asynchronous):
    async def receive():
        sender, receiver = connect(asynchronous=asynchronous)
        for frame in junk():
            sender.send(frame)
        io_struct.sock_send(sender, request(rid="real"))
        if asynchronous:
            return await io_struct.async_sock_recv(receiver)
        return io_struct.sock_recv(receiver, zmq.BLOCKY)  # as the Engine does

    assert asyncio.run(receive()).rid == "real"
    assert counters().dropped == len(junk())
    assert [record.levelname for record in caplog.records] == ["ERROR"] * len(junk())


def test_after_junk_a_receive_that_must_not_block_raises_again(counters, connect):
    sender, receiver = connect()
    sender.send(b"junk")
    assert receiver.poll(20_000)
    with pytest.raises(zmq.Again):
        io_struct.sock_recv(receiver, zmq.NOBLOCK)
    assert counters().dropped == 1


@pytest.mark.parametrize("asynchronous", [False, True])
def test_steady_junk_does_not_extend_the_timeout(native, connect, asynchronous):
    timed_out = threading.Event()

    def pester(socket):
        for _ in range(2000):
            socket.send(b"junk")
            if timed_out.wait(0.01):
                return
        pytest.fail("the receive outlasted the junk")

    async def receive():
        sender, receiver = connect(asynchronous=asynchronous)
        receiver.rcvtimeo = 300
        thread = threading.Thread(target=pester, args=[zmq.Socket.shadow(sender.underlying)])
        thread.start()
        try:
            await io_struct.async_sock_recv(receiver) if asynchronous else io_struct.sock_recv(
                receiver
            )
        finally:
            timed_out.set()
            thread.join()

    with pytest.raises(zmq.Again):
        asyncio.run(receive())


def test_a_lockstep_socket_raises_and_can_still_answer(native, connect):
    client, server = connect(zmq.REQ, zmq.REP)
    client.send(b"junk")
    with pytest.raises(DecodeError):
        io_struct.sock_recv(server)
    io_struct.sock_send(server, io_struct.wrap_as_pickle([5000]))
    assert io_struct.sock_recv(client) == [5000]


def test_msgpack_decode_raises(native):
    with pytest.raises(DecodeError, match="'Nope' is not a known message type"):
        io_struct.msgpack_decode(b"\x91\xa4Nope")


def test_a_cancelled_receive_loses_no_message(native, connect):
    from tests.python.transport.test_sockets import lost_to_cancellation

    cancelling = lost_to_cancellation(
        connect, -1, io_struct.async_sock_send, io_struct.async_sock_recv
    )
    assert asyncio.run(cancelling) == 0


def test_a_plain_send_on_an_asyncio_socket_returns_the_future_that_sglang_watches(native, connect):
    async def main():
        sender, receiver = connect(asynchronous=True)
        sent = io_struct.sock_send(sender, io_struct.AbortReq(rid="a"))
        assert asyncio.isfuture(sent)
        await sent
        return await io_struct.async_sock_recv(receiver)

    assert asyncio.run(main()).rid == "a"
