"""The control routes that wait for a reply, and a way to lose their messages in a server that has
the plugin in `faults`."""

import contextlib
import uuid

_TENSORS = {"names": [], "dtypes": [], "shapes": []}

# The route, a body, and the message that it sends. None of these reaches a scheduler's handler.
_REQUESTS = [
    ("POST /begin_weight_update", {}, "BeginWeightUpdateReqInput"),
    ("POST /end_weight_update", {}, "EndWeightUpdateReqInput"),
    ("POST /checkpoint/prepare", None, "CheckpointReqInput"),
    ("POST /checkpoint/restore", None, "CheckpointReqInput"),
    ("POST /destroy_weights_update_group", {}, "DestroyWeightsUpdateGroupReqInput"),
    ("POST /update_weights_from_disk", {"model_path": "none"}, "UpdateWeightFromDiskReqInput"),
    ("POST /update_weights_from_distributed", _TENSORS, "UpdateWeightsFromDistributedReqInput"),
    ("POST /update_weights_from_ipc", {"zmq_handles": {}}, "UpdateWeightsFromIPCReqInput"),
    ("POST /get_weights_by_name", {"name": "w"}, "GetWeightsByNameReqInput"),
    ("POST /release_memory_occupation", {}, "ReleaseMemoryOccupationReqInput"),
    ("POST /resume_memory_occupation", {}, "ResumeMemoryOccupationReqInput"),
    ("POST /weights_checker", {"action": "checksum"}, "CheckWeightsReqInput"),
    ("POST /start_profile", {}, "ProfileReq"),
    ("POST /stop_profile", None, "ProfileReq"),
    ("POST /start_expert_distribution_record", None, "ExpertDistributionReq"),
    ("POST /update_weight_version", {"new_version": "2"}, "UpdateWeightVersionReqInput"),
    ("DELETE /hicache/storage-backend", None, "DetachHiCacheStorageReqInput"),
]

# These change nothing, so their replies are lost too.
_ROUND_TRIPS = [
    ("POST /flush_cache", None, "FlushCacheReqInput"),
    ("GET /server_info", None, "GetInternalStateReq"),
    ("POST /set_internal_state", {"server_args": {}}, "SetInternalStateReq"),
    ("GET /checkpoint/status", None, "CheckpointReqInput"),
    ("POST /slow_down", {"forward_sleep_time": None}, "SlowDownReqInput"),
    ("POST /hicache/storage-backend/clear", None, "ClearHiCacheReqInput"),
    ("POST /open_session", {"capacity_of_str_len": 10}, "OpenSessionReqInput"),
]


# SGLang refuses these before it sends anything, if the server has data-parallel replicas.
_NOT_FOR_REPLICAS = (
    "DestroyWeightsUpdateGroupReqInput",
    "UpdateWeightsFromDistributedReqInput",
    "UpdateWeightsFromIPCReqInput",
)


def of_this_release(has_replicas):
    """Each call that the installed release has: method, path, body, and the message to lose."""
    from sglang.srt.managers import io_struct

    replies = [(*call, name.removesuffix("Input") + "Output") for *call, name in _ROUND_TRIPS]
    for route, body, lost in _REQUESTS + _ROUND_TRIPS + replies:
        if has_replicas and lost in _NOT_FOR_REPLICAS:
            continue
        if hasattr(io_struct, lost.removesuffix("Input").removesuffix("Output") + "Output"):
            yield *route.split(), body, lost


@contextlib.contextmanager
def losing(server, name, times=1000):
    draft, file = server.temp_dir / "lose.new", server.temp_dir / "lose"
    draft.write_text(f"{name} {times} {uuid.uuid4()}")
    draft.rename(file)
    try:
        yield
    finally:
        draft.write_text("- 0")
        draft.rename(file)
