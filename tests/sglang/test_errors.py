"""No message that fails to encode or decode stops the server."""

import asyncio
import pickle
import threading

import pytest
import zmq
from sglang.srt.managers import io_struct

from tests.sglang.messages import batch, request
from tokenwire import DecodeError, EncodeError

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


class Unknown:
    pass


def junk():
    good = io_struct.msgpack_encode(request())
    bad_field = request(time_stats=io_struct.PickleWrapper(b"\x80\x05junk"))
    return [
        b"",
        b"\x01",
        b"\xc0",
        b"junk",
        b"\x90",
        b"\x91\xa4Nope",
        good[:-3],
        good + b"\x00",
        pickle.dumps(io_struct.FlushCacheReqInput()),
        io_struct._msgpack_encoder.encode(bad_field),
    ]


def test_a_request_that_cannot_be_encoded_raises_and_sends_nothing(native, connect):
    sender, receiver = connect()
    with pytest.raises(EncodeError, match=r"custom_params\['x'\]: .*Unknown .*TOKENWIRE_ALLOW"):
        io_struct.sock_send(sender, request({"custom_params": {"x": Unknown()}}))
    io_struct.sock_send(sender, request(rid="next"))
    assert io_struct.sock_recv(receiver).rid == "next"


def test_a_bad_value_in_a_batch_becomes_none_and_the_rest_arrives(counters, connect, caplog):
    sender, receiver = connect()
    bad, cycle, kept = Unknown(), [], [1]
    cycle.append(cycle)
    sent = batch(3, customized_info={"k": [[kept, bad], [bad, bad], [kept, cycle]]})
    io_struct.sock_send(sender, sent)
    got = io_struct.sock_recv(receiver)

    assert got.rids == sent.rids
    assert got.customized_info["k"][:2] == [[[1], None], [None, None]]
    assert got.customized_info["k"][2] == [[1], [None]]
    assert counters().replaced == 4
    (record,) = caplog.records
    assert record.levelname == "ERROR"
    assert "BatchTokenIDOutput.customized_info['k'][0][1]" in record.message


def test_a_batch_over_the_frame_limit_loses_only_its_largest_field(use, caplog):
    use("native", TOKENWIRE_MAX_FRAME="10000")
    sent = batch(2, customized_info={"k": [[bytes(6000)], [bytes(6001)]]}, token_steps=[[1], [2]])
    got = io_struct.msgpack_decode(io_struct.msgpack_encode(sent))
    assert (got.rids, got.token_steps, got.customized_info) == (sent.rids, [[1], [2]], None)
    assert "larger than the limit of 10000 bytes" in caplog.text


def test_in_compat_mode_none_goes_where_a_stock_peer_accepts_it(use):
    use("compat")
    sent = batch(2, dp_ranks=[Unknown(), 1], token_steps=[[Unknown()], [2]])
    got = io_struct._msgpack_decoder.decode(io_struct.msgpack_encode(sent))
    assert (got.rids, got.dp_ranks, got.token_steps) == (sent.rids, [None, 1], None)


def test_a_control_reply_that_cannot_be_encoded_is_sent_as_a_failure(native, connect):
    sender, receiver = connect()
    reply = io_struct.DumperControlReqOutput(success=True, response=[{"x": Unknown()}], rid="r")
    io_struct.sock_send(sender, reply)
    got = io_struct.sock_recv(receiver)
    assert (got.rid, got.success, reply.success) == ("r", False, True)
    assert "Unknown is not an allowed class" in got.error


def test_a_reply_with_no_way_to_fail_still_arrives(native, connect):
    sender, receiver = connect()
    state = {"a": Unknown(), "b": 1}
    io_struct.sock_send(sender, io_struct.GetInternalStateReqOutput(internal_state=state))
    assert io_struct.sock_recv(receiver).internal_state == {"a": None, "b": 1}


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
    from tests.python.test_sockets import lost_to_cancellation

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
