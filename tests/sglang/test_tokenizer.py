"""What SGLang's own tokenizer manager and scheduler make of a failure notice."""

import asyncio
import json
import logging
import types
from http import HTTPStatus
from unittest import mock

import fastapi
import pytest
from sglang.srt.managers import io_struct, tokenizer_control_mixin
from sglang.srt.managers.communicator import FanOutCommunicator
from sglang.srt.managers.tokenizer_manager import TokenizerManager

from tests.release import RELEASE
from tests.sglang.messages import MESSAGE_CLASSES
from tokenwire import EncodeError, Error
from tokenwire.sglang._http import _control_calls, _failed_ids, _routes
from tokenwire.sglang._http._notices import join_tokenizer_manager
from tokenwire.sglang._scheduler._notices import abort_request, unload_adapter

REPLIES = [spec[1] for spec in tokenizer_control_mixin._COMMUNICATOR_SPECS]
has_checkpoints = pytest.mark.skipif(
    not hasattr(io_struct, "CheckpointReqInput"), reason="this release has no checkpoints"
)


def notice(lost, rid="", **more):
    (abort,) = io_struct._tokenwire.failures.notices(lost, [(rid, None)], "the cause")
    abort.finished_reason |= more
    return abort


class Manager(TokenizerManager):
    """SGLang's manager with no sockets. It lists what it sends, and the requests that it ends."""

    is_pause = False
    send_to_scheduler = None

    def __init__(self, handlers=(), **attributes):
        self.ended, self.sent = [], []
        self.rid_to_state, self.session_futures = {}, {}
        self.tokenizer_ipc_name, self.checkpoint_active = None, False
        self.is_pause_cond, self.checkpoint_lock = asyncio.Condition(), asyncio.Lock()
        self.recv_from_detokenizer = types.SimpleNamespace(FD=-1)
        handlers = {io_struct.AbortReq: self.ended.append, **dict(handlers)}
        self._result_dispatcher = types.SimpleNamespace(_mapping=handlers)
        vars(self).update(attributes)
        join_tokenizer_manager(io_struct._tokenwire, self)

    def receive(self, message):
        self._result_dispatcher._mapping[type(message)](message)

    def auto_create_handle_loop(self):
        pass

    def _dispatch_to_scheduler(self, obj):
        self.sent.append(io_struct.msgpack_decode(io_struct.msgpack_encode(obj)))

    async def _async_dispatch_to_scheduler(self, obj):
        self._dispatch_to_scheduler(obj)


def call(reply, *arrivals, request="request"):
    """The outcome of a call to two replicas, to which these notices and replies come."""

    async def main():
        communicator = FanOutCommunicator(lambda _: None, 2)
        manager = Manager({reply: communicator.handle_recv})
        waiting = asyncio.ensure_future(communicator(request))
        await asyncio.sleep(0)
        for message in arrivals:
            manager.receive(message)
        return await asyncio.wait_for(waiting, 20)

    return asyncio.run(main())


@pytest.mark.parametrize("reply", REPLIES, ids=lambda cls: cls.__name__)
def test_each_control_call_returns_the_loss_of_its_request_or_its_replies(native, reply):
    names = [cls.__name__ for cls in MESSAGE_CLASSES if not cls.__name__.endswith("Output")]
    losses = [[notice(name)] for name in names if _control_calls.answers(reply.__name__, name)]
    assert losses
    for notices in [*losses, [notice(reply.__name__)] * 2]:
        try:
            outcome = call(reply, *notices)
        except Error as error:
            outcome = error
        else:
            assert [(type(result), result.success) for result in outcome] == [(reply, False)] * 2
            # No field is made up of a value that its readers do not expect.
            assert io_struct._msgpack_decoder.decode(io_struct._msgpack_encoder.encode(outcome[0]))
        assert "the cause" in str(outcome)
        assert ("may have taken effect" in str(outcome)) == (len(notices) == 2)


@pytest.mark.parametrize(
    ("lost", "more"), [("FlushCacheReqOutput", {}), ("FlushCacheReqInput", {"replies": 1})]
)
def test_one_ranks_failure_waits_for_the_other_ranks_reply(native, lost, more):
    reply = io_struct.FlushCacheReqOutput
    results = call(reply, notice(lost, **more), reply(success=True))
    assert [result.success for result in results] == [False, True]


def loading_adapters(lost_name, turns):
    """A call to SGLang's own manager of adapters, with a message lost at these turns, and the
    adapters that it holds."""
    from sglang.srt.lora.lora_manager import LoRAManager

    held = mock.MagicMock(lora_refs={}, num_pinned_loras=0, pending_lora_load_events={})
    held.configs, held.loras = {}, {}
    held.create_lora_update_result = io_struct.LoRAUpdateOutput
    losses = (turn in turns for turn in range(100))

    def handle(request):
        ref = request.to_ref()
        if type(request) is io_struct.UnloadLoRAAdapterReqInput:
            return unload_adapter(
                lambda _: LoRAManager._unload_lora_adapter(held, ref), io_struct, request
            )
        is_free = all(other.lora_name != ref.lora_name for other in held.lora_refs.values())
        if is_free:
            held.configs[ref.lora_id] = held.loras[ref.lora_id] = held.lora_refs[ref.lora_id] = ref
        return io_struct.LoRAUpdateOutput(success=is_free)

    def send(request):
        if is_lost := next(losses):
            lost = lost_name or type(request).__name__
        reply = None if is_lost and not lost_name else handle(request)
        asyncio.get_running_loop().call_soon(manager.receive, notice(lost) if is_lost else reply)

    communicator = FanOutCommunicator(send, 1)
    manager = Manager({io_struct.LoRAUpdateOutput: communicator.handle_recv})
    return communicator, held.lora_refs


@pytest.mark.parametrize("lost", [None, "LoRAUpdateOutput"], ids=["request", "reply"])
@pytest.mark.parametrize("losses", [1, 2], ids=["once", "twice"])
@pytest.mark.parametrize("step", ["load", "unload"])
def test_a_loss_leaves_no_adapter_behind_to_keep_its_name(native, lost, losses, step):
    first = int(step == "unload")
    communicator, held = loading_adapters(lost, range(first, first + losses))

    async def succeeds(cls, lora_id, **fields):
        (reply,) = await communicator(cls(lora_name="a", lora_id=lora_id, **fields))
        return reply.success

    async def main():
        load, unload = io_struct.LoadLoRAAdapterReqInput, io_struct.UnloadLoRAAdapterReqInput
        assert await succeeds(load, "first", lora_path="path") == (step == "unload")
        assert step == "load" or not await succeeds(unload, "first")
        assert losses == 2 or not held
        assert await succeeds(load, "second", lora_path="path")
        assert list(held) == ["second"]

    asyncio.run(main())


@pytest.mark.parametrize(
    "lost", ["OpenSessionReqInput", "OpenSessionReqOutput", "ElasticControlOutput"]
)
def test_a_lost_call_to_open_a_session_raises_in_its_caller(native, lost):
    async def main():
        future = asyncio.Future()
        Manager(session_futures={"s": future}).receive(notice(lost))
        await asyncio.wait_for(future, 20)

    with pytest.raises(Error, match="the cause"):
        asyncio.run(main())


@pytest.mark.parametrize("attribute", ["_pause_continue_waiters", "_pause_continue_future"])
def test_a_pause_that_the_router_lost_raises_in_its_caller(native, attribute):
    async def main():
        future = asyncio.Future()
        waiting = future if attribute.endswith("future") else {"id": future}
        Manager(**{attribute: waiting}).receive(notice("PauseGenerationReqInput"))
        await asyncio.wait_for(future, 20)

    with pytest.raises(Error, match="the cause"):
        asyncio.run(main())


async def lose_last_sent(manager):
    lost = manager.sent[-1]
    manager.receive(notice(type(lost).__name__, lost.rid or ""))
    await asyncio.sleep(0)


def test_a_lost_pause_is_repeated_once_and_never_after_a_continue(native):
    async def main():
        manager = Manager()
        await manager.pause_generation(io_struct.PauseGenerationReqInput(mode="retract"))
        await lose_last_sent(manager)
        await lose_last_sent(manager)
        assert [pause.mode for pause in manager.sent] == ["retract"] * 2

        await manager.continue_generation(io_struct.ContinueGenerationReqInput())
        manager.receive(notice("PauseGenerationReqInput"))
        await asyncio.sleep(0)
        assert len(manager.sent) == 3

    asyncio.run(main())


def test_a_lost_close_of_a_session_is_repeated_once(native):
    async def main():
        manager = Manager()
        for session in ("lost", "other"):
            await manager.close_session(io_struct.CloseSessionReqInput(session_id=session))
        manager.receive(notice("CloseSessionReqInput", manager.sent[0].rid))
        await lose_last_sent(manager)
        assert [close.session_id for close in manager.sent] == ["lost", "other", "lost"]

    asyncio.run(main())


def test_a_lost_change_of_the_log_level_is_repeated_with_the_latest_level(native, caplog):
    caplog.set_level(logging.INFO)  # which puts the level back afterwards
    manager = Manager(request_logger=mock.Mock())
    for level in ("debug", "error"):
        manager.configure_logging(io_struct.ConfigureLoggingReq(log_level=level))
    manager.receive(notice("ConfigureLoggingReq"))
    asyncio.run(lose_last_sent(manager))
    assert [sent.log_level for sent in manager.sent] == ["debug", "error", "ERROR"]


@pytest.mark.parametrize(
    ("worker", "abort", "repeated"),
    [
        (None, {"abort_all": True}, [("early", False)]),
        ("ipc://worker", {"abort_all": True}, [("", True)]),
        ("ipc://worker", {"rid": "another worker's"}, [("another worker's", False)]),
    ],
)
def test_a_lost_abort_is_repeated_once(native, worker, abort, repeated):
    with mock.patch.object(Manager, "abort_request") as stock:
        manager = Manager(rid_to_state={"early": None}, tokenizer_ipc_name=worker)
    manager.abort_request(**abort)
    manager.rid_to_state["late"] = None
    for _ in range(2):
        manager.receive(notice("AbortReq", abort.get("rid", "")))

    stock.assert_called_once_with(abort.get("rid", ""), abort.get("abort_all", False))
    assert [(sent.rid, sent.abort_all) for sent in manager.sent] == repeated


def test_a_pause_that_cannot_be_sent_pauses_nothing(native):
    manager, pause = Manager(), io_struct.PauseGenerationReqInput(mode="retract", rid=object())
    with pytest.raises(EncodeError):
        asyncio.run(manager.pause_generation(pause))
    assert not manager.is_pause


def checkpointing(lost_name, turns):
    """A manager and SGLang's own state machine, between which a message is lost at these turns."""
    from sglang.srt.managers.scheduler_components import checkpoint_manager

    scheduler = checkpoint_manager.SchedulerCheckpointManager(
        enable_memory_saver=True,
        offload_tags=set(),
        is_engine_paused=lambda: False,
        is_fully_idle=lambda **_: True,
        release_memory_occupation=lambda _: types.SimpleNamespace(success=True),
        resume_memory_occupation=lambda _: None,
        all_gather_object=lambda own: [own],
        send_output=None,
    )
    losses = (turn in turns for turn in range(100))

    def send(request):
        is_lost = next(losses)
        reply = None if is_lost and lost_name.endswith("Input") else scheduler.handle(request)
        asyncio.get_running_loop().call_soon(
            manager.receive, notice(lost_name) if is_lost else reply
        )

    communicator = FanOutCommunicator(send, 1)
    manager = Manager(
        {io_struct.CheckpointReqOutput: communicator.handle_recv},
        checkpoint_communicator=communicator,
    )
    return manager, scheduler


@has_checkpoints
@pytest.mark.parametrize("lost", ["CheckpointReqInput", "CheckpointReqOutput"])
@pytest.mark.parametrize("turn", range(5))
def test_after_a_loss_in_a_checkpoint_generation_is_paused_only_while_the_cache_is_gone(
    native, lost, turn
):
    async def main():
        manager, scheduler = checkpointing(lost, [turn])
        # Preparing takes three turns, and restoring two.
        for step, turns in (("prepare", range(3)), ("restore", [4]), ("restore", [])):
            arguments = ["retract"] if step == "prepare" else []
            reply = await getattr(manager, f"checkpoint_{step}")(*arguments)
            assert (reply.success, "the cause" in reply.message) == (
                turn not in turns,
                turn in turns,
            )
            assert reply.state == scheduler.state
            assert manager.is_pause == (scheduler.state != "running")
        assert not manager.is_pause

    asyncio.run(main())


@has_checkpoints
@pytest.mark.parametrize(("first_lost", "stays_paused"), [(0, False), (1, False), (2, True)])
def test_with_no_word_of_the_state_generation_continues_only_if_that_is_safe(
    native, first_lost, stays_paused
):
    manager, scheduler = checkpointing("CheckpointReqOutput", range(first_lost, 100))
    with pytest.raises(Error, match="the cause"):
        asyncio.run(manager.checkpoint_prepare("retract"))
    assert manager.is_pause == (scheduler.state != "running") == stays_paused


def test_a_request_is_ended_and_freed_once_and_only_by_its_own_worker(native):
    manager = Manager(rid_to_state={"mine": None, "mine too": None})

    async def main():
        for rid in ("", "theirs", "mine", "mine"):
            manager.receive(notice("BatchStrOutput", rid))

    asyncio.run(main())
    assert [a.rid for a in manager.ended] == [a.rid for a in manager.sent] == ["mine"]
    assert manager.ended[0].finished_reason["status_code"] is HTTPStatus.INTERNAL_SERVER_ERROR


@pytest.mark.parametrize("end", ["last row", "abort", "silence"])
@pytest.mark.parametrize("rid", ["r", ["other", "r"]])
def test_a_retry_starts_only_when_the_failed_request_has_ended(native, monkeypatch, end, rid):
    async def outputs(*_):
        yield "started"

    async def main():
        manager = Manager(rid_to_state={"r": None})
        manager.receive(notice("BatchStrOutput", "r"))
        retry = _routes.generate_request(outputs, manager, io_struct.GenerateReqInput(rid=rid))
        first = asyncio.ensure_future(anext(retry))

        async def row(reason):
            await manager._handle_batch_output(mock.Mock(rids=["r"], finished_reasons=[reason]))

        await row(None)
        assert not (await asyncio.wait([first], timeout=0.05))[0]
        if end == "abort":
            manager.receive(io_struct.AbortReq(rid="r"))
        elif end == "last row":
            await row({"type": "abort"})
        else:
            monkeypatch.setattr(_failed_ids, "SILENCE_S", 0)
            await row(None)
        assert await asyncio.wait_for(first, 20) == "started"
        assert "_handle_batch_output" not in vars(manager)

    monkeypatch.setattr(_failed_ids, "SILENCE_S", 600)
    monkeypatch.setattr(Manager, "_handle_batch_output", mock.AsyncMock())
    asyncio.run(main())


def test_a_transcription_stream_raises_its_failure(native):
    async def outputs(*_):
        for reason in (None, notice("BatchStrOutput").finished_reason):
            yield {"meta_info": {"finish_reason": reason}}

    async def read(path):
        request = types.SimpleNamespace(scope={"path": path})
        stream = _routes.generate_request(outputs, Manager(), io_struct.GenerateReqInput(), request)
        return [output async for output in stream]

    assert len(asyncio.run(read("/generate"))) == 2
    with pytest.raises(ValueError, match="the cause"):
        asyncio.run(read("/v1/audio/transcriptions"))


@pytest.mark.skipif(RELEASE < (1, 0), reason="this release has no such route")
def test_coheres_route_shows_the_text_of_a_notice_and_of_no_other_server_error(native):
    from sglang.srt.entrypoints.cohere import serving_embedding

    def answer(detail):
        response = serving_embedding._http_error_response(fastapi.HTTPException(500, detail), "r")
        return response.status_code, json.loads(response.body)["error"]["message"]

    assert answer(notice("BatchEmbeddingOutput").abort_message) == (500, "tokenwire: the cause")
    assert answer("a secret") == (500, "Internal server error")


def test_freeing_a_request_spares_those_whose_ids_start_with_its_own(native):
    failure, ordinary = notice("BatchStrOutput", "job-1"), io_struct.AbortReq(rid="job-1")
    if hasattr(io_struct.AbortReq, "matches"):
        assert [failure.matches(rid) for rid in ("job-1", "job-12")] == [True, False]
        assert ordinary.matches("job-12")
        return

    from sglang.srt.constrained.grammar_manager import GrammarManager
    from sglang.srt.managers.scheduler import Scheduler

    class OnlyAborts(mock.MagicMock):
        abort_request = Scheduler.abort_request

    def aborted_by(abort):
        running, compiling = (
            [mock.Mock(rid=rid, to_finish=None, finished=bool) for rid in ("job-1", "job-12")]
            for _ in range(2)
        )
        scheduler = OnlyAborts(chunked_req=None, dllm_config=None, waiting_queue=[])
        scheduler.grammar_manager = GrammarManager.__new__(GrammarManager)
        scheduler.grammar_manager.grammar_queue = compiling
        scheduler.running_batch = mock.Mock(reqs=running)
        scheduler.running_mbs = [scheduler.running_batch]
        scheduler.collect_inflight_reqs = lambda: running
        scheduler.last_batch = None
        abort_request(scheduler.abort_request, scheduler, abort)
        return [r.rid for r in running if r.to_finish] + [
            r.rid for r in compiling if r.set_finish_with_abort.called
        ]

    assert aborted_by(failure) == ["job-1"] * 2
    assert aborted_by(ordinary) == ["job-1", "job-12"] * 2
