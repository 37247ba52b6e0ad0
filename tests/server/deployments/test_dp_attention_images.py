"""Images under data-parallel attention, whose sockets are TCP even on one host."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from ..answers import ROUNDING, assert_same
from ..audit import Audit
from ..client import flush_cache, generate
from ..images import IMAGE_MARK, noise
from .checks import generated
from .test_dp_attention import PORT

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 672, 448
FEATURE_BYTES = WIDTH * HEIGHT * 3 * 2 * 4  # three colours, two frames, float32


class Visit(NamedTuple):
    answer: dict
    socket_bytes: int
    segments_left: list


def bytes_of_requests(server):
    """By the kernel's count: what the controller has had from the tokenizer, and has sent on."""
    (controller,) = (p for p in server.processes() if "data_parallel_controller" in p.cmdline()[0])
    of_tokenizer = {c.laddr.port for c in psutil.Process(server.process.pid).net_connections("tcp")}
    total = 0
    for line in subprocess.check_output(["ss", "-tinpOH"], text=True).splitlines():
        if f"pid={controller.pid}," in line:
            peer_port = int(line.split()[4].rpartition(":")[2])
            counter = "bytes_received" if peer_port in of_tokenizer else "bytes_sent"
            total += sum(map(int, re.findall(rf"{counter}:(\d+)", line)))
    return total


def show_image(server, rank):
    flush_cache(server)
    before = bytes_of_requests(server)
    answer = generate(
        server,
        IMAGE_MARK + "Describe this.",
        image_data=[noise(WIDTH, HEIGHT, seed=rank)],
        routed_dp_rank=rank,
    )
    left = list(Path("/dev/shm").glob(f"sgl_shm_mm_{server.process.pid}_*"))
    return Visit(generated(answer), bytes_of_requests(server) - before, left)


@pytest.fixture(scope="module")
def visits(deploy, tmp_path_factory):
    """For each rank, an image's visit in pickle mode and in native mode."""
    from .qwen3_vl import build_qwen3_vl  # imports torch, which takes seconds

    model, by_mode = build_qwen3_vl(tmp_path_factory.mktemp("qwen3-vl")), []
    args = ("--tp-size=2", "--attn-dp-size=2", "--skip-server-warmup")
    for mode, port in (("pickle", PORT + 1000), ("native", PORT + 2000)):
        with deploy(f"dp-attention-images-{mode}", model, mode, *args, port=port) as server:
            by_mode.append([show_image(server, rank) for rank in (0, 1)])
            if mode == "native":
                Audit(server, mode).assert_clean()
    return list(zip(*by_mode, strict=True))


def test_an_image_takes_no_more_socket_bytes_than_in_pickle_mode(visits):
    for pickled, native in visits:
        print(f"socket bytes: {pickled.socket_bytes} by pickle, {native.socket_bytes} native")
        assert 0 < native.socket_bytes <= pickled.socket_bytes < FEATURE_BYTES / 10


def test_an_image_gets_the_same_answer_as_in_pickle_mode(visits):
    assert visits[0][0].answer != visits[1][0].answer, "the model does not look at the image"
    for pickled, native in visits:
        assert_same(native.answer, pickled.answer, ROUNDING)


def test_an_image_leaves_no_segment(visits):
    assert [native.segments_left for _, native in visits] == [[], []]
