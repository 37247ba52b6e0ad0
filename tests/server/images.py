"""What a client asks of a vision-language model."""

import base64
import io
import random

from PIL import Image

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
    "image_in_chat": lambda server: chat(server, noise(112, 112, seed=6)),
    "no_image": generate,
}


def ask(server, name):
    flush_cache(server)
    return REQUESTS[name](server)
