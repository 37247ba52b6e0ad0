"""What the tokenizer makes of a failure notice, with SGLang's own communicators."""

import asyncio
import types

import pytest
from sglang.srt.managers import io_struct, tokenizer_control_mixin
from sglang.srt.managers.communicator import FanOutCommunicator

from tests.sglang.messages import MESSAGE_CLASSES
from tokenwire import Error
from tokenwire.sglang._http import _notices

REPLIES = [spec[1] for spec in tokenizer_control_mixin._COMMUNICATOR_SPECS]


def notice(lost, rid="", **more):
    (abort,) = io_struct._tokenwire.failures.notices(lost, [(rid, None)], "the cause")
    abort.finished_reason |= more
    return abort


def manager_with(handlers, **attributes):
    ended, sent = [], []
    manager = types.SimpleNamespace(
        _result_dispatcher=types.SimpleNamespace(
            _mapping={io_struct.AbortReq: ended.append, **handlers}
        ),
        _dispatch_to_scheduler=sent.append,
        **{"rid_to_state": {}, **attributes},
    )
    _notices.take_notices(io_struct, manager)
    return manager._result_dispatcher._mapping[io_struct.AbortReq], ended, sent


def call(reply, *arrivals):
    """The outcome of a call to two ranks, to which these notices and replies come."""

    async def main():
        communicator = FanOutCommunicator(lambda _: None, 2)
        handle, _, _ = manager_with({reply: communicator.handle_recv})
        waiting = asyncio.ensure_future(communicator("request"))
        await asyncio.sleep(0)
        for message in arrivals:
            (handle if type(message) is io_struct.AbortReq else communicator.handle_recv)(message)
        return await asyncio.wait_for(waiting, 20)

    return asyncio.run(main())


@pytest.mark.parametrize("reply", REPLIES, ids=lambda cls: cls.__name__)
def test_each_control_call_returns_the_loss_of_its_request(native, reply):
    names = (cls.__name__ for cls in MESSAGE_CLASSES)
    asked = [n for n in names if not n.endswith("Output") and _notices.answers(reply.__name__, n)]
    assert asked
    for name in asked:
        try:
            outcome = call(reply, notice(name))
        except Error as error:
            outcome = error
        else:
            assert [(type(result), result.success) for result in outcome] == [(reply, False)] * 2
        assert "the cause" in str(outcome)


@pytest.mark.parametrize(
    ("lost", "more"), [("FlushCacheReqOutput", {}), ("FlushCacheReqInput", {"replies": 1})]
)
def test_one_ranks_failure_waits_for_the_other_ranks_reply(native, lost, more):
    reply = io_struct.FlushCacheReqOutput
    results = call(reply, notice(lost, **more), reply(success=True))
    assert [result.success for result in results] == [False, True]


def test_a_lost_request_to_open_a_session_raises_in_its_caller(native):
    async def main():
        future = asyncio.Future()
        manager_with({}, session_futures={"s": future})[0](notice("OpenSessionReqInput"))
        await future

    with pytest.raises(Error, match="the cause"):
        asyncio.run(main())


def test_a_request_is_ended_and_freed_once_and_only_by_its_own_worker(native):
    handle, ended, sent = manager_with({}, rid_to_state={"mine": None})
    for rid in ("", "theirs", "mine"):
        handle(notice("BatchStrOutput", rid))
    assert [abort.rid for abort in ended] == [abort.rid for abort in sent] == ["mine"]


def test_freeing_a_request_spares_those_whose_ids_start_with_its_own(native):
    handle, ended, sent = manager_with({}, rid_to_state={"r1": None, "r10": None})
    handle(notice("BatchStrOutput", "r1"))
    assert len(ended) == 1
    if hasattr(io_struct.AbortReq, "matches"):
        assert [sent[0].matches(rid) for rid in ("r1", "r10")] == [True, False]
        assert io_struct.AbortReq(rid="r1").matches("r10")
    else:
        assert sent == []
