"""Identity and topic frames, on the sockets that have them."""

import asyncio

import pytest
import zmq

from tokenwire import DecodeError, Message, async_sock_recv, async_sock_send, sock_recv, sock_send


class Ask(Message):
    number: int


@pytest.mark.parametrize("transport", [None, "pickle"])
@pytest.mark.parametrize("client_type", [zmq.DEALER, zmq.REQ])
def test_a_router_answers_whoever_asked(connect, client_type, transport):
    client, router = connect(client_type, zmq.ROUTER)
    client.rcvtimeo = 20_000
    sock_send(client, Ask(1), transport=transport)
    envelope, ask = sock_recv(router, envelope=True)
    sock_send(router, Ask(ask.number + 1), envelope=envelope, transport=transport)
    assert sock_recv(client) == Ask(2)
    assert len(envelope) == (2 if client_type == zmq.REQ else 1)


def test_a_dealer_talks_to_a_rep_across_the_delimiter(connect):
    dealer, rep = connect(zmq.DEALER, zmq.REP)
    sock_send(dealer, Ask(1), envelope=b"")
    sock_send(rep, sock_recv(rep))
    assert sock_recv(dealer) == Ask(1)


@pytest.mark.parametrize("topic", ["7", "météo", b"\x91\x01", b"\x80\x04", b""])
def test_a_topic_is_never_taken_for_the_message(connect, topic):
    publisher, subscriber = connect(zmq.XPUB, zmq.SUB)
    subscriber.subscribe(topic)
    while not publisher.poll(10):  # a socket that binds subscribes only while it is in use
        subscriber.poll(0)
    for number in range(2):
        sock_send(publisher, Ask(number), envelope=topic)
    assert sock_recv(subscriber) == Ask(0)
    raw = topic.encode() if isinstance(topic, str) else topic
    assert sock_recv(subscriber, envelope=True) == ([raw], Ask(1))


def test_a_frame_that_cannot_be_read_names_its_sender_and_leaves_no_part_behind(connect):
    dealer, router = connect(zmq.DEALER, zmq.ROUTER)
    dealer.send_multipart([b"a", b"\xc1"])
    sock_send(dealer, Ask(1))
    with pytest.raises(DecodeError) as caught:
        sock_recv(router, envelope=True)
    envelope, ask = sock_recv(router, envelope=True)
    assert (caught.value.envelope, ask) == ([*envelope, b"a"], Ask(1))


def test_a_bad_envelope_sends_no_half_of_a_message(connect):
    dealer, router = connect(zmq.DEALER, zmq.ROUTER)
    with pytest.raises(TypeError):
        sock_send(dealer, Ask(0), envelope=[b"a", 7])
    sock_send(dealer, Ask(1))
    envelope, ask = sock_recv(router, envelope=True)
    assert (len(envelope), ask) == (1, Ask(1))


@pytest.mark.parametrize("transport", [None, "pickle"])
def test_messages_that_were_sent_as_parts_of_one_arrive_one_by_one(connect, transport):
    dealer, router = connect(zmq.DEALER, zmq.ROUTER)
    sock_send(dealer, Ask(1), zmq.SNDMORE, transport=transport)
    sock_send(dealer, Ask(2), transport=transport)
    assert [sock_recv(router), sock_recv(router)] == [Ask(1), Ask(2)]


def test_concurrent_tasks_never_mix_the_parts_of_their_messages(connect):
    async def run():
        dealer, router = connect(zmq.DEALER, zmq.ROUTER, asynchronous=True)
        receives = [async_sock_recv(router, envelope=True) for _ in range(200)]
        sends = [async_sock_send(dealer, Ask(n), envelope=str(n)) for n in range(200)]
        return (await asyncio.gather(*receives, *sends))[:200]

    arrived = sorted((int(envelope[1]), ask.number) for envelope, ask in asyncio.run(run()))
    assert arrived == [(n, n) for n in range(200)]
