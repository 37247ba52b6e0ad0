"""Multimodal inputs, their handles, mooncake items and the encoder's messages."""

import importlib
import os
import pickle
import types
from pathlib import Path

import msgspec
import numpy as np
import PIL.Image
import pytest
import torch
import zmq
from sglang.srt.managers import io_struct, mm_utils

from tests.release import RELEASE, STOCK_PICKLES_MEDIA
from tests.sglang.messages import by_pickle, by_sglang, request
from tests.values import assert_same
from tokenwire import DecodeError, EncodeError


def first_of(*modules):
    for name in modules:
        try:
            return importlib.import_module(f"sglang.srt.{name}")
        except ModuleNotFoundError:
            continue
    raise AssertionError(f"SGLang has none of {modules}")


request_types = first_of("managers.req_types", "managers.schedule_batch")
Modality = first_of("multimodal.modality", "managers.schedule_batch").Modality
MultimodalDataItem = request_types.MultimodalDataItem
MultimodalProcessorOutput = request_types.MultimodalProcessorOutput
media = first_of("multimodal.media_io", "utils.common")
vmm = first_of("multimodal.transport.cuda_vmm", "utils.cuda_vmm_transport_utils")
encoder = first_of("disaggregation.encoder.receiver", "disaggregation.encode_receiver")


def inputs(*features, **data):
    items = [
        MultimodalDataItem(
            modality=Modality.IMAGE,
            feature=feature,
            hash=2**63 + 5,
            offsets=[(1, 4)],
            model_specific_data=dict(data),
        )
        for feature in features
    ]
    return MultimodalProcessorOutput(
        mm_items=items, input_ids=[1, 2], mrope_positions=torch.arange(6).reshape(3, 2)
    )


@pytest.fixture(params=["native", "off"] if STOCK_PICKLES_MEDIA else ["native"])
def deliver(request, use):
    """Send a request from a native or a stock peer to a native one."""

    def deliver(message):
        use(request.param)
        message = msgspec.structs.replace(message)
        message.wrap_pickle_fields()
        frame = io_struct.msgpack_encode(message)
        use("native")
        received = io_struct.msgpack_decode(frame)
        received.unwrap_pickle_fields()
        return received

    return deliver


def test_what_processors_put_in_an_item_arrives_as_it_was(deliver):
    from sglang.srt.multimodal.kimi_k3_image_processing import KimiK3DeferredPreprocessing

    sent = inputs(
        torch.rand(4, 6).bfloat16(),
        [np.ones((2, 2), "f4"), torch.ones(1)],
        image_grid_thw=torch.tensor([[1, 2, 2]]),
        image_sizes=[(3, 4)],
        tgt_size=[torch.tensor([1], dtype=torch.int32)],
        shape=torch.Size([2]),
        num_tokens=np.int64(4),
        deferred=KimiK3DeferredPreprocessing("cpu", [0.5], [0.5], None, {"patch": 14}),
        sources=[media.ImageData(url="u"), media.VideoData(url="v", preprocess_kwargs={"fps": 2})],
    )
    assert_same(deliver(request(mm_inputs=sent)).mm_inputs, by_pickle(sent))


def test_an_image_arrives_as_an_image(deliver):
    image = PIL.Image.effect_noise((6, 4), 40).convert("RGB")
    assert deliver(request(mm_inputs=inputs(image))).mm_inputs.mm_items[0].feature == image


@pytest.mark.skipif((0, 5, 19) <= RELEASE < (1, 0), reason="this release has no such subclass")
def test_a_subclass_of_the_processor_output_stays_one(native):
    try:
        from sglang.srt.multimodal.evs.evs_module import VideoEVSDataItem
    except ImportError:
        from sglang.srt.multimodal.processors.unlimited_ocr_v2 import UnlimitedOCRV2ProcessorOutput

        sent = UnlimitedOCRV2ProcessorOutput(mm_items=inputs(torch.ones(1)).mm_items)
    else:
        item = VideoEVSDataItem(
            modality=Modality.VIDEO, thw_grids=[(1, 2, 2)], pre_chunked_input_ids=[1]
        )
        sent = MultimodalProcessorOutput(mm_items=[item])
    assert_same(by_sglang(request(mm_inputs=sent)).mm_inputs, by_pickle(sent))


def test_a_shared_memory_handle_is_forwarded_with_its_meaning(deliver):
    tensor = torch.rand(8, 8)
    handle = mm_utils.ShmPointerMMData(tensor, precomputed_hash=7)
    routed = deliver(request(mm_inputs=inputs(handle)))
    got = by_sglang(routed).mm_inputs.mm_items[0].feature
    assert got.precomputed_hash == 7
    assert torch.equal(got.materialize(), tensor)
    assert not Path("/dev/shm", handle.shm_name).exists()


def test_a_handle_cannot_name_a_segment_that_is_not_sglangs(deliver):
    handle = mm_utils.ShmPointerMMData(torch.ones(1))
    Path("/dev/shm", handle.shm_name).unlink()
    handle.shm_name = "someone_elses"
    with pytest.raises((EncodeError, DecodeError), match="segment is not one of SGLang's"):
        deliver(request(mm_inputs=inputs(handle)))


def test_packed_cuda_handles_still_share_their_owner(deliver):
    owner = vmm._CudaVmmPackedTransportOwner(
        fabric_handle=b"h" * 64,
        posix_socket_path=None,
        allocation_size=1 << 21,
        data_offset=256,
        data_nbytes=64,
        control_offset=0,
        consumer_count=2,
    )
    layouts = [
        types.SimpleNamespace(
            relative_offset=at, data_nbytes=32, shape=torch.Size([8]), dtype=torch.float32
        )
        for at in (0, 32)
    ]
    sent = inputs(*(vmm.CudaVmmPackedTensorTransportProxy(owner=owner, layout=x) for x in layouts))
    got = deliver(request(mm_inputs=sent)).mm_inputs
    assert_same(got, by_pickle(sent))
    assert got.mm_items[0].feature._packed_owner is got.mm_items[1].feature._packed_owner


def test_a_cuda_ipc_handle_keeps_its_offsets_and_counts(deliver):
    from sglang.srt.multimodal.transport.cuda_ipc import CudaIpcTensorTransportProxy

    handle = (0, b"c" * 64, 1 << 20, 0, b"/torch_1_2", 0, b"e" * 64, True)
    proxy = CudaIpcTensorTransportProxy(
        torch.ones(8), torch.ones(2, 4), handle, 64, 0, 4, 3, 2, True
    )
    assert_same(deliver(request(mm_inputs=inputs(proxy))).mm_inputs, by_pickle(inputs(proxy)))


class OlderRequest(io_struct.BaseReq, kw_only=True):
    """The two mooncake fields of 0.5.18's request, which later releases do not send."""

    num_items_assigned: dict[Modality, list[int]] | None = None
    mm_data_mooncake: io_struct.PickleWrapper | None = None


def mooncake_request(**fields):
    has_field = "mm_data_mooncake" in io_struct.TokenizedGenerateReqInput.__struct_fields__
    return request(**fields) if has_field else OlderRequest(**fields)


@pytest.mark.parametrize("modality", ["image", "video", "audio"])
@pytest.mark.parametrize(
    "data",
    [
        ["http://a/1", "http://a/2", "http://a/3"],
        [b"\x89PNG"],
        [{"format": "raw", "size": (2, 2)}],
        [{"url": "u", "max_dynamic_patch": 4}, None],
        [media.ImageData(url="u", detail="low"), media.VideoData(url="v")],
        [],
        None,
    ],
    ids=["strings", "bytes", "raw dict", "options", "dataclasses", "empty", "none"],
)
def test_mooncake_items_arrive_as_plain_dicts_for_sglangs_own_functions(counters, modality, data):
    receiver = object.__new__(encoder.MMReceiverHTTP)
    items = receiver._extract_url_data(io_struct.GenerateReqInput(**{f"{modality}_data": data}))
    assigned = receiver._assign_items_by_modality(items, 2, random_shuffle=False)

    sent = mooncake_request(
        mm_data_mooncake=io_struct.wrap_as_pickle(items), num_items_assigned=assigned
    )
    got = by_sglang(sent)
    arrived = io_struct.unwrap_from_pickle(got.mm_data_mooncake)
    assert_same((arrived, got.num_items_assigned), by_pickle((items, assigned)))
    assert receiver._assign_items_by_modality(arrived, 2, random_shuffle=False) == assigned
    assert bool(arrived) == bool(data)
    assert counters().pickles == 0


def test_embedding_data_is_sent_with_no_pickle_and_read_from_an_encoder_in_any_mode(native, use):
    server = first_of("disaggregation.encoder.server", "disaggregation.encode_server")
    senders = [
        m
        for m in vars(server.MMEncoder).values()
        if "dumps" in getattr(getattr(m, "__code__", None), "co_names", ())
    ]
    assert senders
    assert all("pickle" not in method.__code__.co_names for method in senders)

    sent = encoder.EmbeddingData(
        "r",
        2,
        0,
        torch.tensor([[1, 2, 2]]),
        Modality.IMAGE,
        torch.ones(4, 8),
        video_timestamps=[0.5],
    ).copy_without_embedding()
    (codec,) = (name for name in senders[0].__code__.co_names if name.startswith("_tokenwire_"))
    frame = vars(server)[codec].dumps(sent)
    assert_same(encoder.safe_pickle_loads(frame), by_pickle(sent))
    assert_same(encoder.safe_pickle_loads(zmq.Frame(pickle.dumps(sent))), by_pickle(sent))
    with pytest.raises(DecodeError, match="getpid"):
        encoder.safe_pickle_loads(pickle.dumps(os.getpid))

    use("compat")
    assert_same(encoder.safe_pickle_loads(zmq.Frame(frame)), by_pickle(sent))
