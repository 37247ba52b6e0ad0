"""The C rules make the items, and the assignment to encoders, that SGLang makes."""

import ctypes
import importlib
import os
import random
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from .traffic import SEEDS, plain

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "src"
Result = ctypes.CFUNCTYPE(None, ctypes.c_bool, ctypes.c_void_p, ctypes.c_size_t)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("mooncake") / "mooncake.so"
    sources = [HERE / "mooncake_shim.c", SOURCE / "sglang/mooncake.c"]
    sources += [
        SOURCE / "message/split_shares.c",
        *SOURCE.glob("base/*.c"),
        *SOURCE.glob("wire/*.c"),
    ]
    includes = [f"-I{SOURCE}", f"-I{SOURCE.parent / 'include'}"]
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, "-shared", "-fPIC", *includes, *sources, "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture(scope="module")
def receiver(sglang):
    name = "encoder.receiver" if sglang.newer else "encode_receiver"
    return importlib.import_module(f"sglang.srt.disaggregation.{name}")


def our_items(sglang, library, media):
    """The items in SGLang's shape, and the count of each modality."""
    results = []
    counts = (ctypes.c_size_t * 3)()
    frame = sglang.transport.encode(media)
    keep = Result(lambda ok, data, size: results.extend([ok, ctypes.string_at(data, size)]))
    library.items(frame, ctypes.c_size_t(len(frame)), sglang.newer, counts, keep)
    ok, data = results
    if not ok:
        raise ValueError(data.decode())
    items = sglang.transport.decode(data)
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
    names = ("image_data", "video_data", "audio_data", "mm_content_hashes")
    request = SimpleNamespace(**dict(zip(names, media, strict=True)))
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
