"""Ending a control call whose message or reply was lost, and keeping the server usable afterwards.

A control call is anything that the tokenizer manager asks of the schedulers, other than to
generate: flushing the cache or updating weights, for example. Most wait in a `FanOutCommunicator`,
which sends one message and collects a reply from each data-parallel replica.
"""

import asyncio
import copy
import dataclasses
import functools
import typing
from typing import Any

import msgspec

from tokenwire._errors import EncodeError, Error
from tokenwire.sglang._messages._failures import REPEATED

_REASON_FIELDS = ("message", "error_message", "error")
# With elastic expert parallelism, a scheduler wraps every reply in this message.
_ANY_REPLY = "ElasticControlOutput"
_PAUSE, _CONTINUE = "PauseGenerationReqInput", "ContinueGenerationReqInput"


@dataclasses.dataclass
class _LostReply:
    """Stands in a communicator for a reply that will never come."""

    reply: type[msgspec.Struct]
    reason: str


def answers(reply: str, lost: str) -> bool:
    """Whether a call that waits for the message `reply` cannot end without the message `lost`."""
    if "LoRAAdapter" in lost:
        return reply == "LoRAUpdateOutput"
    return reply in (lost, lost.removesuffix("Input") + "Output") or lost == _ANY_REPLY


class ControlCalls:
    """The control calls of one tokenizer manager. It wraps the few methods of the manager that
    would leave generation paused if a message of theirs were lost."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._last_switch: Any = None  # the latest pause or continue
        self._tasks: set[asyncio.Task[None]] = set()
        wrappers: dict[str, Any] = {
            "pause_generation": self._switch,
            "continue_generation": self._switch,
            "_call_checkpoint": self._call_checkpoint,
            "checkpoint_prepare": self._checkpoint_prepare,
        }
        for name, wrapper in wrappers.items():
            if hasattr(manager, name):  # SGLang 0.5 has no checkpoints
                setattr(manager, name, functools.partial(wrapper, getattr(manager, name)))

    def fail(self, notice: Any) -> bool:
        """End the calls that wait for what the notice reports lost. False if it is not theirs."""
        lost, reason = str(notice.finished_reason.get("lost")), notice.abort_message
        if lost.endswith("Output"):
            reason += "; only the reply was lost, so the call may have taken effect"
        if lost.startswith("Pause") or lost == _CONTINUE:
            task = asyncio.create_task(self._mend_switch(lost, notice))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return True

        found = lost.startswith("OpenSessionReq")
        if found or lost == _ANY_REPLY:
            _fail_futures(self._manager.session_futures.values(), reason)
        is_one_reply = lost.endswith("Output") or "replies" in notice.finished_reason
        for reply, handle in self._manager._result_dispatcher._mapping.items():
            if answers(reply.__name__, lost) and (owed := self._replies_owed(reply, handle)):
                found = True
                for _ in range(1 if is_one_reply else owed):
                    handle(_stand_in(reply, reason))
        return found

    def _replies_owed(self, reply: type, handle: Any) -> int:
        if _has_no_communicator(reply):
            manager = self._manager
            if manager.model_update_result is None or manager.model_update_result.done():
                return 0
            return int(manager.model_update_expected_workers) - len(manager.model_update_tmp)
        communicator: Any = getattr(handle, "__self__", None)
        replies = getattr(communicator, "_result_values", None)
        return 0 if replies is None else int(communicator._result_fan_out) - len(replies)

    # Pausing and continuing. The tokenizer manager and the schedulers each keep a flag, and the
    # call returns without a word from the schedulers, so a loss would leave the flags at odds.

    async def _switch(self, stock: Any, obj: Any) -> None:
        was_paused, previous = self._manager.is_pause, self._last_switch
        self._last_switch = obj
        try:
            await stock(obj)
        except EncodeError:  # SGLang set its flag before it tried to send
            self._last_switch = previous
            async with self._manager.is_pause_cond:
                self._manager.is_pause = was_paused
                self._manager.is_pause_cond.notify_all()
            raise

    async def _mend_switch(self, lost: str, notice: Any) -> None:
        """Fail a call that still waits. If the flag has changed here, tell the schedulers again."""
        manager = self._manager
        async with manager.is_pause_cond:  # after any broadcast that came before the notice
            waiters = [getattr(manager, "_pause_continue_future", None)]  # SGLang 0.5's
            waiters += getattr(manager, "_pause_continue_waiters", {}).values()
            _fail_futures(filter(None, waiters), notice.abort_message)

            is_current = type(self._last_switch).__name__ == lost
            if is_current and manager.is_pause == (lost == _PAUSE) and notice.rid != REPEATED:
                repeated = copy.copy(self._last_switch)
                repeated.rid = REPEATED
                manager._dispatch_to_scheduler(repeated)

    # Checkpoints. SGLang decides whether to continue generation by the state in each reply.

    async def _call_checkpoint(self, stock: Any, step: Any) -> Any:
        """A step that is lost is refused, with the state that the schedulers then report."""
        try:
            return await stock(step)
        except Error as error:
            if step is not type(step).STATE:
                # The cache may be released. This makes SGLang ask before it continues generation.
                self._manager.checkpoint_active = True
            reply = await stock(type(step).STATE)
            return msgspec.structs.replace(reply, success=False, message=str(error))

    async def _checkpoint_prepare(self, stock: Any, mode: str) -> Any:
        """If not even the state can be learned, undo the pause, unless that would be unsafe."""
        manager, was_paused = self._manager, self._manager.is_pause
        try:
            return await stock(mode)
        except Error:
            if manager.is_pause and not (was_paused or manager.checkpoint_active):
                from sglang.srt.managers.io_struct import ContinueGenerationReqInput

                await manager.continue_generation(ContinueGenerationReqInput())
            raise


def _fail_futures(futures: typing.Iterable[asyncio.Future[Any]], reason: str) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(Error(reason))


def _has_no_communicator(reply: type) -> bool:
    return reply.__name__ == "UpdateWeightFromDiskReqOutput"


def _stand_in(reply: type[msgspec.Struct], reason: str) -> Any:
    lost = _LostReply(reply, reason)
    return _refusal(lost) if _has_no_communicator(reply) else lost


def _refusal(lost: _LostReply) -> Any:
    """A reply that says `success=False` and gives the reason. It raises the reason instead if the
    reply has no place for it, or needs a fact that only a scheduler has."""
    fields = msgspec.structs.fields(lost.reply)
    values: dict[str, Any] = {f.name: lost.reason for f in fields if f.name in _REASON_FIELDS}
    # SGLang turns a profiler's refusal into a RuntimeError, whose text no client sees.
    if not values or lost.reply.__name__ == "ProfileReqOutput":
        raise Error(lost.reason)
    values["success"] = False
    values |= {f.name: [] for f in fields if f.required and typing.get_origin(f.type) is list}
    try:
        return lost.reply(**values)
    except TypeError:
        raise Error(lost.reason) from None


async def call_communicator(stock: Any, communicator: Any, obj: Any) -> list[Any]:
    """Replaces `FanOutCommunicator.__call__`, to turn each stand-in into a refusal or an error."""
    call = functools.partial(stock, communicator)
    if "LoRAAdapter" in type(obj).__name__:
        strays = vars(communicator).setdefault("_tokenwire_strays", {})
        replies = await _call_for_adapter(call, strays, obj)
    else:
        replies = await call(obj)
    return [_refusal(reply) if isinstance(reply, _LostReply) else reply for reply in replies]


# LoRA adapters. After a loss in a call to load or unload one, a scheduler may hold an adapter that
# the tokenizer manager does not serve. Such a *stray* would keep its memory and its name for good.


async def _call_for_adapter(call: Any, strays: dict[str, str], obj: Any) -> list[Any]:
    """`strays` has the name of each stray by its id, which SGLang makes anew for each load."""
    await _unload(call, strays)
    replies: list[Any] = await call(obj)
    if _any_lost(replies):
        strays[obj.lora_id] = obj.lora_name
        await _unload(call, strays)
    return replies


async def _unload(call: Any, strays: dict[str, str]) -> None:
    from sglang.srt.managers.io_struct import UnloadLoRAAdapterReqInput

    for lora_id, name in list(strays.items()):
        unload = UnloadLoRAAdapterReqInput(rid=REPEATED, lora_name=name, lora_id=lora_id)
        if not _any_lost(await call(unload)):
            del strays[lora_id]


def _any_lost(replies: list[Any]) -> bool:
    return any(isinstance(reply, _LostReply) for reply in replies)
