"""The C rules make the items, and the assignment to encoders, that SGLang makes."""

import ctypes
import importlib
import importlib.metadata
import random
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.command.support import BINARY
from tests.release import RELEASE
from tokenwire.sglang._attach._scenarios._compare import plain

from .wiring import SEEDS

BUILD = Path(BINARY).parent
KEYS = ("image_data", "video_data", "audio_data", "mm_content_hashes")
NATIVE = 2


class Error(ctypes.Structure):
    _fields_ = [
        ("status", ctypes.c_int),
        ("offset", ctypes.c_size_t),
        ("text", ctypes.c_char * 400),
    ]


class Pointer(ctypes.c_void_p):
    """ctypes leaves a subclass as it is."""


@pytest.fixture(scope="module")
def library():
    library = ctypes.CDLL(str(BUILD / "libtokenwire.so"))
    for name in ("schema_load", "decode", "mooncake_items", "encode"):
        getattr(library, f"tw_{name}").restype = Pointer
    release = importlib.metadata.version("sglang").encode()
    library.schema = library.tw_schema_load(release, ctypes.byref(Error()))
    yield library
    library.tw_schema_free(library.schema)


@pytest.fixture(scope="module")
def receiver(sglang):
    name = "encoder.receiver" if RELEASE >= (0, 5, 19) else "encode_receiver"
    return importlib.import_module(f"sglang.srt.disaggregation.{name}")


def our_items(sglang, library, media):
    """The items in SGLang's shape, and the count of each modality."""
    counts, size, error = (ctypes.c_size_t * 3)(), ctypes.c_size_t(), ctypes.pointer(Error())
    frame = sglang.transport.encode(dict(zip(KEYS, media, strict=True)))
    request = library.tw_decode(library.schema, frame, ctypes.c_size_t(len(frame)), error)
    result = library.tw_mooncake_items(request, counts, error)
    data = library.tw_encode(result, NATIVE, ctypes.byref(size), error)
    frame = ctypes.string_at(data, size.value)
    library.tw_free(data)
    library.tw_message_free(result)
    library.tw_message_free(request)
    if error.contents.status:
        raise ValueError(error.contents.text.decode())
    items = sglang.transport.decode(frame)
    return [{"url": url, "modality": m, **options} for url, m, options in items], counts


def random_media(sglang, receiver, rng):
    video_data = importlib.import_module(receiver.ImageData.__module__).VideoData
    options = rng.choice([None, {}, {"fps": 2}])

    def image():
        detail, content_hash = rng.choice(["auto", "low"]), rng.choice([None, "inline"])
        return receiver.ImageData(
            f"u{rng.randrange(99)}", detail, preprocess_kwargs=options, content_hash=content_hash
        )

    leaves = ["url", "", b"bytes", None, image(), video_data("video", options), {"no": "url"}]
    leaves += [{"url": rng.choice(["u", None]), "detail": "auto", "type": "t", "size": (1, 2)}]
    leaves += [{"url": "u", "content_hash": "own", "detail": "high", "empty": {}}, {}]

    def value(depth):
        if depth == 3 or rng.random() < 0.25 + depth / 4:
            return rng.choice(leaves)
        if rng.random() < 0.2:
            return [image(), image()]  # which travel as a table
        return rng.choice([list, list, tuple])(value(depth + 1) for _ in range(rng.randrange(4)))

    return [value(0) for _ in range(3)]


def their_items(receiver, media):
    request = SimpleNamespace(**dict(zip(KEYS, media, strict=True)))
    return receiver.MMReceiverBase._extract_url_data(None, request)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_media_become_sglangs_items_on_sglangs_encoders(
    sglang, library, receiver, monkeypatch, seed
):
    rng = random.Random(seed)
    for _ in range(200):
        media = [*random_media(sglang, receiver, rng), None]
        images = sum(item["modality"].value == 1 for item in their_items(receiver, media))
        if rng.random() < 0.5:
            media[3] = [rng.choice([None, "", f"listed{i}"]) for i in range(images)]
        expected = their_items(receiver, media)

        items, counts = our_items(sglang, library, media)
        assert plain(items) == plain([e | {"modality": e["modality"].value} for e in expected])

        encoders = rng.randrange(1, 6)
        order = rng.sample(range(encoders), encoders)
        monkeypatch.setattr(random, "shuffle", lambda xs, order=order: xs.sort(key=order.index))
        theirs = receiver.MMReceiverBase._assign_items_by_modality(None, expected, encoders)
        shares = (ctypes.c_size_t * (3 * encoders))()
        c_order = (ctypes.c_size_t * encoders)(*order)
        library.tw_mooncake_assign(counts, c_order, ctypes.c_size_t(encoders), shares)
        ours = [(m + 1, shares[m * encoders : (m + 1) * encoders]) for m in range(3) if counts[m]]
        assert ours == [(modality.value, share) for modality, share in theirs.items()]


def test_a_wrong_number_of_content_hashes_is_an_error(sglang, library):
    with pytest.raises(ValueError, match="there are 1 content hashes for 2 images"):
        our_items(sglang, library, [["a", "b"], None, None, ["hash"]])


def test_the_example_deals_out_a_request():
    body = '{"text": "hi", "image_data": ["a", "b", {"url": "c"}], "audio_data": "d"}'
    output = subprocess.check_output([BUILD / "examples/encoders", "1.0.1", "2", body], text=True)
    assert output.splitlines() == [
        'encoder 0: image "a"',
        'encoder 0: image "b"',
        'encoder 1: image "c"',
        'encoder 1: audio "d"',
    ]
