"""A Codec in a worker, in a subclass and under a type checker."""

import copy
import ipaddress
import multiprocessing
import operator
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pytest

from tokenwire import Codec, DecodeError, EncodeError, MooncakeMMUrlItem


def test_a_codec_goes_to_a_spawned_worker_with_its_classes():
    codec = Codec([list[Any]], allow=[ipaddress.IPv6Address])
    codec.register(ipaddress.IPv4Address, str, ipaddress.IPv4Address)
    sent = [ipaddress.IPv4Address("192.0.2.1"), ipaddress.IPv6Address("2001:db8::1")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        frame = pool.submit(operator.methodcaller("encode", sent), codec).result()
    assert frame == codec.encode(sent)


@pytest.mark.parametrize("clone", [copy.copy, lambda codec: pickle.loads(pickle.dumps(codec))])
def test_a_copy_has_the_same_rules_and_its_own_classes(clone):
    original = Codec(list[Any], max_frame=100, max_depth=3)
    codec = clone(clone(original))
    for value, error in ((1, "expected list"), (["x" * 100], "limit"), ([[[[[1]]]]], "nest")):
        with pytest.raises(EncodeError, match=error):
            codec.encode(value)
    codec.register(ipaddress.IPv4Address)
    with pytest.raises(EncodeError, match="not an allowed class"):
        clone(original).encode([ipaddress.IPv4Address(1)])
    assert clone(Codec(int, strict=False)).encode("a")


class Counting(Codec):
    frames = 0

    def encode(self, obj):
        self.frames += 1
        return super().encode(obj)


def test_a_subclass_keeps_its_methods_and_its_attributes():
    codec = Counting(int)
    assert codec.decode(codec.encode(1)) == 1
    assert pickle.loads(pickle.dumps(codec)).frames == 1


def test_a_type_narrows_what_a_frame_may_hold():
    codec = Codec([MooncakeMMUrlItem, list[int]])
    assert codec.decode(codec.encode([1]), type=list[int]) == [1]
    with pytest.raises(DecodeError, match="expected MooncakeMMUrlItem, got list"):
        codec.decode(codec.encode([1]), type=MooncakeMMUrlItem)


@pytest.mark.slow
def test_mypy_knows_the_type_that_was_asked_for(tmp_path):
    (tmp_path / "user.py").write_text("""
import tokenwire
codec = tokenwire.Codec(object)
reveal_type(codec.decode(b"", type=tokenwire.Modality))
reveal_type(codec.decode(b"", type=list[int]))
reveal_type(codec.decode(b""))
""")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    revealed = [line.split('"')[1].replace("builtins.", "") for line in output.splitlines()[:3]]
    assert revealed == ["tokenwire._mooncake.Modality", "list[int]", "object"]
