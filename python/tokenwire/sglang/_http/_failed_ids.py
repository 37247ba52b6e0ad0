"""Keeps the late outputs of a failed request away from a retry that has the same id.

A client hears of a failure at once, but its scheduler may send a few more rows before it has
aborted the request. Rows carry only the id, so a retry would take them for its own answer. The
retry therefore waits here until the failed request's last row has come.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any

# The last row may be the very one that was lost. After this much silence we take it that it was.
SILENCE_S = 10.0


class FailedIds:
    """The ids of one tokenizer manager's failed requests for which rows may still come."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._held: dict[str, tuple[asyncio.Event, asyncio.TimerHandle]] = {}

    def __contains__(self, rid: object) -> bool:
        return rid in self._held

    def hold(self, rid: str) -> None:
        """Hold an id, or start its silence anew."""
        if not self._held:  # so outputs pass through this class only while it holds an id
            self._manager._handle_batch_output = self._watch_rows
        released = asyncio.Event()
        if rid in self._held:
            released, timer = self._held[rid]
            timer.cancel()
        timer = asyncio.get_running_loop().call_later(SILENCE_S, self.release, rid)
        self._held[rid] = released, timer

    def release(self, rid: str) -> None:
        if rid not in self._held:
            return
        released, timer = self._held.pop(rid)
        timer.cancel()
        released.set()
        if not self._held:
            del self._manager._handle_batch_output

    async def _watch_rows(self, batch: Any) -> None:
        await type(self._manager)._handle_batch_output(self._manager, batch)
        for rid, reason in zip(batch.rids, batch.finished_reasons, strict=False):
            if reason is not None:
                self.release(rid)
            elif rid in self._held:
                self.hold(rid)

    def delay(self, rid: object, outputs: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        """`outputs` is a request that has not started, and `rid` its id or its list of ids."""
        if not self._held:
            return outputs
        rids = rid if isinstance(rid, list) else [rid]
        events = [self._held[one][0] for one in rids if isinstance(one, str) and one in self._held]
        return _after(events, outputs) if events else outputs


async def _after(
    events: list[asyncio.Event], outputs: AsyncGenerator[Any, None]
) -> AsyncGenerator[Any, None]:
    async with contextlib.aclosing(outputs):
        for event in events:
            await event.wait()
        async for output in outputs:
            yield output
