"""SGLang's own objects, built without the processes, models and options that they usually need."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

from sglang.srt.managers import (
    data_parallel_controller,
    detokenizer_manager,
    load_snapshot,
    multi_tokenizer_mixin,
)

WATCHDOG = SimpleNamespace(disable=contextlib.nullcontext, feed=lambda: None)

# The modules whose code these objects run, and which read the server's options.
_READERS = (
    "sglang.srt.kv_canary.perturb.detokenizer",
    "sglang.srt.managers.data_parallel_controller",
    "sglang.srt.managers.detokenizer_manager",
    "sglang.srt.managers.multi_tokenizer_mixin",
    "sglang.srt.managers.tokenizer_control_mixin",
)


@contextlib.contextmanager
def server_options(*, elastic: bool = False) -> Iterator[None]:
    """The options of a server with no special ones, for the length of the block."""
    moe = SimpleNamespace(elastic_ep_backend="mooncake" if elastic else None)
    getters: dict[str, Any] = {
        "get_device": lambda: SimpleNamespace(soft_watchdog_timeout=None),
        "get_exec": lambda: SimpleNamespace(moe=moe),
        "get_observability": lambda: SimpleNamespace(kv_canary="none"),
        "get_parallel": lambda: SimpleNamespace(num_dp_ranks=1, dp_size=1),
        "zmq_reader_owner": lambda caller: False,
    }
    with contextlib.ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, _READERS)):
            for name in getters.keys() & vars(module):
                stack.enter_context(mock.patch.object(module, name, getters[name]))
        yield


def _bare(cls: type, **attributes: Any) -> Any:
    made: Any = object.__new__(cls)
    vars(made).update(attributes)
    return made


def controller(
    method: str,
    workers: Sequence[Any],
    *,
    launched: int | None = None,
    step: int = 1,
    loads_path: str = "",
    **attributes: Any,
) -> Any:
    """A data-parallel controller with a socket for each rank, of which `launched` are running."""
    module = data_parallel_controller
    launched = launched or len(workers)
    enabled = [i < launched for i in range(len(workers))]
    self = _bare(
        module.DataParallelController,
        load_balance_method=module.LoadBalanceMethod.from_str(method),
        refresh_load_budget_on_dispatch=method.startswith("total"),
        workers=workers,
        launch_dp_size=launched,
        max_dp_size=len(workers),
        control_message_step=step,
        dp_active=enabled,
        status=list(enabled),
        dp_budget=module.DPBudget(launched),
        load_snapshot_reader=load_snapshot.ShmLoadSnapshotReader(loads_path, launched),
        round_robin_counter=0,
        health_round_robin_counter=0,
        soft_watchdog=WATCHDOG,
        _active_workers=list(range(launched)),
        _active_count_cache=launched,
        _draining_slots=set(),
        _last_refresh_time=0.0,
    )
    vars(self).update(attributes, dispatching=getattr(self, f"{method}_scheduler"))
    self.init_dispatcher()
    return self


def tokenizer_router(ranks: int = 1, **sockets: Any) -> Any:
    module = multi_tokenizer_mixin
    self = _bare(
        module.MultiTokenizerRouter,
        all_worker_ipcs=set(),
        socket_mapping=module.SocketMapping(),
        **sockets,
    )
    if hasattr(module, "PendingAbortTable"):
        self.pending_aborts = module.PendingAbortTable()
    if hasattr(module, "PushedToRanks"):
        self.pushed_to_ranks = module.PushedToRanks(ranks)
    return self


def detokenizer_router(endpoints: Sequence[str], receiver: Any) -> Any:
    return _bare(
        multi_tokenizer_mixin.MultiDetokenizerRouter,
        ipc_name_list=endpoints,
        num_workers=len(endpoints),
        socket_mapping=multi_tokenizer_mixin.SocketMapping(),
        recv_from_scheduler=receiver,
    )


def detokenizer(tokenizer: Any, **attributes: Any) -> Any:
    module = detokenizer_manager
    capacity = module.DETOKENIZER_MAX_STATES
    self = _bare(
        module.DetokenizerManager,
        tokenizer=tokenizer,
        vocab_size=len(tokenizer) if hasattr(tokenizer, "__len__") else tokenizer.vocab_size,
        disable_tokenizer_batch_decode=False,
        is_tool_call_parser_gpt_oss=False,
        soft_watchdog=WATCHDOG,
    )
    if hasattr(module, "DetokenizeStateTable"):
        self.detokenize_state_table = module.DetokenizeStateTable(capacity)
    else:
        self.decode_status = module.LimitedCapacityDict(capacity)
    if "tool_close_token_ids" in self.trim_matched_stop.__code__.co_names:
        self.tool_close_token_ids = frozenset()
    vars(self).update(attributes)
    self.init_request_dispatcher()
    return self
