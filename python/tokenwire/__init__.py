"""The typed message layer for LLM servers."""

from tokenwire._codec._codec import Codec
from tokenwire._codec._wrapping import unwrap_from_pickle, wrap_as_pickle
from tokenwire._core import __version__
from tokenwire._errors import DecodeError, EncodeError, Error, RemoteError
from tokenwire._message import Message, PickleWrapper
from tokenwire._mooncake import Modality, MooncakeMMUrlItem
from tokenwire._transport._channel import Channel, ChannelStats, bind, connect, wait
from tokenwire._transport._sockets import async_sock_recv, async_sock_send, sock_recv, sock_send

__all__ = [
    "Channel",
    "ChannelStats",
    "Codec",
    "DecodeError",
    "EncodeError",
    "Error",
    "Message",
    "Modality",
    "MooncakeMMUrlItem",
    "PickleWrapper",
    "RemoteError",
    "__version__",
    "async_sock_recv",
    "async_sock_send",
    "bind",
    "connect",
    "sock_recv",
    "sock_send",
    "unwrap_from_pickle",
    "wait",
    "wrap_as_pickle",
]
