"""peer.c with Python's socket helpers. Its CURVE is pyzmq's own, over the same key folder."""

import asyncio
import os
import signal
import sys
import time

import zmq
import zmq.asyncio
import zmq.auth

import tokenwire

FULL_MS = 200


class Numbered(tokenwire.Message):
    number: int
    body: str


def numbered(number):
    return Numbered(number, f"{number:08}" * 1024)


def say(line):
    os.write(1, f"{line}\n".encode())


def secure(socket, keys, binds):
    name = "server.key_secret" if binds else "client.key_secret"
    socket.curve_publickey, socket.curve_secretkey = zmq.auth.load_certificate(f"{keys}/{name}")
    if not binds:
        socket.curve_serverkey = zmq.auth.load_certificate(f"{keys}/server.key")[0]
        return
    from zmq.auth.thread import ThreadAuthenticator

    authenticator = ThreadAuthenticator(zmq.Context.shadow(socket.context.underlying))
    authenticator.start()
    authenticator.configure_curve(location=f"{keys}/allowed")
    socket.curve_server = True


async def send_all(socket):
    for line in sys.stdin:
        while True:
            try:
                if isinstance(socket, zmq.asyncio.Socket):
                    await tokenwire.async_sock_send(socket, numbered(int(line)))
                else:
                    tokenwire.sock_send(socket, numbered(int(line)))
                break
            except zmq.Again:
                say("full")
        say(int(line))


async def receive_all(socket, pause_ms):
    while True:
        try:
            if isinstance(socket, zmq.asyncio.Socket):
                message = await tokenwire.async_sock_recv(socket)
            else:
                message = tokenwire.sock_recv(socket)
            say(message.number if message == numbered(message.number) else "corrupt")
        except tokenwire.DecodeError as error:
            say(error)
        time.sleep(pause_ms / 1000)


async def main(style, role, endpoint, limit, pause_ms):
    signal.signal(signal.SIGUSR1, lambda *_: say("signal"))
    context = zmq.asyncio.Context() if style == "asyncio" else zmq.Context()
    socket = context.socket(zmq.PUSH if role == "send" else zmq.PULL)
    socket.hwm, socket.sndtimeo = int(limit), FULL_MS
    binds = endpoint.startswith("@")
    if keys := os.environ.get("TOKENWIRE_CURVE"):
        secure(socket, keys, binds)
    (socket.bind if binds else socket.connect)(endpoint.removeprefix("@"))
    say(socket.last_endpoint.decode())
    await (send_all(socket) if role == "send" else receive_all(socket, int(pause_ms)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
