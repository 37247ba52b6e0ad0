"""Fails a request whose state SGLang's own detokenizer has evicted.

That loop makes no more text for such a request, and then lets its answer end as if it were whole.
The native detokenizer fails the request in C, with the same cause.
"""

import collections
import dataclasses
import functools
from typing import Any

from tokenwire.sglang._messages._transport import Transport

_KEPT = 16 * 1024  # evictions; a request that still runs sends a row long before so many more


@dataclasses.dataclass
class _Evicted:
    worker: str | None
    has_ended: bool = False


class Evictions:
    """Watches the table of states of one detokenizer of SGLang 1.0, by wrapping three methods."""

    def __init__(self, transport: Transport, detokenizer: Any) -> None:
        table = detokenizer.detokenize_state_table
        self._transport, self._states = transport, table._states
        self._evicted = collections.OrderedDict[str, _Evicted]()
        table.start = functools.partial(self._start, table.start)
        table.release = functools.partial(self._release, table.release)
        update = detokenizer._update_detokenize_states
        detokenizer._update_detokenize_states = functools.partial(self._update, update)

    def _start(self, stock: Any, *, rid: str, **fields: Any) -> Any:
        self._evicted.pop(rid, None)
        if rid not in self._states and len(self._states) >= self._states.capacity:
            oldest, state = next(iter(self._states.items()))
            self._evicted[oldest] = _Evicted(state.header.http_worker_ipc)
            if len(self._evicted) > _KEPT:
                self._evicted.popitem(last=False)
        return stock(rid=rid, **fields)

    def _release(self, stock: Any, rid: str) -> None:
        if evicted := self._evicted.get(rid):
            evicted.has_ended = True
        stock(rid)

    def _update(self, stock: Any, batch: Any) -> Any:
        """SGLang's method returns the state of each row, or None if it has none."""
        states = stock(batch)
        for row, state in enumerate(states) if self._evicted else ():
            if state is None and (evicted := self._evicted.get(batch.rids[row])):
                self._settle(batch, row, evicted)
        return states

    def _settle(self, batch: Any, row: int, evicted: _Evicted) -> None:
        routes = batch.http_worker_ipcs = batch.http_worker_ipcs or [None] * len(batch.rids)
        routes[row] = routes[row] or evicted.worker
        if evicted.has_ended:
            return
        evicted.has_ended = True
        cause = (
            "the detokenizer has evicted the request's state, since it had more requests than "
            f"SGLANG_DETOKENIZER_MAX_STATES={self._states.capacity}"
        )
        # The loop receives the notice next, and passes it on. Until then the answer must not end.
        batch.finished_reasons[row] = None
        request = batch.rids[row], routes[row]
        transport = self._transport
        transport.notices += transport.failures.notices(type(batch).__name__, [request], cause)
