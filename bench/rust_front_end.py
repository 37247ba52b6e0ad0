"""SGLang's Rust front end over the stand-in scheduler, in whose process its threads run."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.runtime_context import get_parallel
from sglang.srt.rust_server.server import RustServer

from tokenwire.sglang._attach._scenarios._front_end import FrontEnd, Scheduler
from tokenwire.sglang._attach._scenarios._tiny_model import CONTEXT

SETTINGS = {"SGLANG_RUST_SERVER": "1"}


class RustScheduler(Scheduler):
    def __init__(self, server_args: Any, _port_args: Any) -> None:
        scheduler = SimpleNamespace(
            server_args=server_args,
            model_config=ModelConfig.from_server_args(server_args),
            rust_server_tokenizer_path=lambda: server_args.model_path,
            rust_server_endpoints=[],
            kv_events_publisher=SimpleNamespace(local_kv_event_sources=lambda _: []),
            load_snapshot_writer=None,
            tokenizer=None,
            tree_cache=None,
            page_size=1,
            max_total_num_tokens=CONTEXT,
            max_req_len=CONTEXT,
            max_req_input_len=CONTEXT,
        )
        first = {"tp_rank": 0, "pp_rank": 0, "attn_tp_rank": 0, "attn_dp_rank": 0, "dp_rank": None}
        with get_parallel().override(**first):
            self._server = RustServer.launch(scheduler)

    def receive(self) -> list[Any]:
        return list(self._server.drain(0))

    def send(self, messages: Sequence[Any]) -> int:
        for batch in messages:
            batch.prompt_tokens = batch.cached_tokens = [0] * len(batch.rids)
            self._server.push_generation(batch, {})
        return 0


def cpu_seconds(front: FrontEnd) -> float:
    """Of the front end's threads: all of the process but its main thread, which is the stand-in."""
    pid = front.pids["scheduler"]
    main_ns = int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0])
    return front.cpu_seconds()["scheduler"] - main_ns / 1e9
