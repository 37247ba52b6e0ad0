"""A router of src/sglang/routers, running over SGLang's sockets."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from tokenwire import _core
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._stage import Connect, Host, Socket, Stage


class Flow(enum.Enum):
    """The directions of traffic that a router can serve, in the order of `tw_flow` in C."""

    DP = enum.auto()
    REQUESTS = enum.auto()
    OUTPUTS = enum.auto()
    DETOKENIZERS = enum.auto()


class NativeRouter(Stage):
    """Takes frames from the input of each flow, and sends them to targets or tokenizer workers.

    `release` names the release of SGLang whose rules to follow. By default that is told from the
    message types. The other `options` are those of `_core.Router`. Raises ValueError if SGLang's
    messages lack what routing needs, and OSError if libzmq is out of reach.
    """

    def __init__(
        self,
        transport: Transport,
        connect: Connect,
        inputs: Mapping[Flow, Socket],
        targets: Sequence[Socket] = (),
        way_back: Socket | None = None,
        *,
        row_by_row: bool = False,
        release: str | None = None,
        **options: Any,
    ) -> None:
        host = Host(transport, connect)
        self._router = _core.Router(
            host.setup(way_back, row_by_row=row_by_row, release=release),
            tuple(host.lend(inputs.get(flow)) for flow in Flow),
            tuple(map(host.lend, targets)),
            **options,
        )
        super().__init__(self._router, listens=bool(inputs))

    def route_output(self, frame: bytes) -> None:
        """Send each tokenizer worker its part of an output that this process has made."""
        self._router.route_output(frame)
        self._count()
