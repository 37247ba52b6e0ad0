"""Image requests get the same answers on tokenwire as in pickle mode."""

import base64
import io
import random

import pytest
from PIL import Image

from .answers import assert_same
from .audit import Audit
from .client import NEW_TOKENS, flush_cache, generate

IMAGE_MARK = "<|vision_start|><|image_pad|><|vision_end|>"


def noise(width, height, seed):
    """A PNG of random pixels, as a data URL."""
    pixels = random.Random(seed).randbytes(width * height * 3)
    png = io.BytesIO()
    Image.frombytes("RGB", (width, height), pixels).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def describe(server, *images):
    return generate(server, IMAGE_MARK * len(images) + "Describe this.", image_data=list(images))


def chat(server, image):
    content = [
        {"type": "image_url", "image_url": {"url": image}},
        {"type": "text", "text": "Describe this image."},
    ]
    body = {"model": "tiny", "temperature": 0, "max_tokens": NEW_TOKENS, "logprobs": True}
    return server.post(
        "/v1/chat/completions", body | {"messages": [{"role": "user", "content": content}]}
    )


REQUESTS = {
    "image": lambda server: describe(server, noise(56, 56, seed=1)),
    "other_pixels": lambda server: describe(server, noise(56, 56, seed=2)),
    "large_image": lambda server: describe(server, noise(672, 448, seed=3)),
    "two_images": lambda server: describe(server, noise(56, 112, seed=4), noise(84, 56, seed=5)),
    "openai_chat": lambda server: chat(server, noise(112, 112, seed=6)),
    "no_image": generate,
}


def ask(server, name):
    flush_cache(server)
    return REQUESTS[name](server)


@pytest.fixture(scope="module")
def reference(launch, qwen2_vl):
    with launch("vision-pickle", qwen2_vl, "pickle") as server:
        return {name: ask(server, name) for name in REQUESTS}


@pytest.fixture(scope="module")
def server(launch, qwen2_vl, reference):
    with launch("vision", qwen2_vl, "native") as server:
        yield server


def test_the_reference_answer_depends_on_the_pixels(reference):
    assert reference["image"]["output_ids"] != reference["other_pixels"]["output_ids"]


@pytest.mark.parametrize("name", REQUESTS)
def test_answer_is_the_same_as_in_pickle_mode(server, reference, name):
    assert_same(ask(server, name), reference[name])
    Audit(server, "native").assert_clean()


def test_every_process_uses_tokenwire(server):
    audit = Audit(server, "native")
    ask(server, "image")

    assert sorted(audit.roles().values()) == ["detokenizer", "main", "scheduler"]
    assert audit.idle_processes() == {}
    audit.assert_clean()
