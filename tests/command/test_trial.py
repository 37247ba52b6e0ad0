"""What `audit` foretells from a recording in pickle mode is what native mode then does."""

import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import ipaddress
import os
import pickle
import re
import zoneinfo
from unittest import mock

import ml_dtypes
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import pytz
import torch
from sglang.srt.managers import io_struct

import tokenwire.sglang
from tests.sglang.messages import batch, request

from .support import SCHEMA, SENT, entry, join, recording, report, run


@dataclasses.dataclass
class Score:
    value: float

    class Inner:
        pass

    def method(self):
        pass


class lowercase:
    pass


class Color(enum.Enum):
    RED = 1


class Weights(torch.Tensor):
    pass


class Oops(Exception):
    pass


Point = collections.namedtuple("Point", "x y")


def make():
    return Made()


class Made:
    def __reduce__(self):
        return make, ()


def cycle():
    items = []
    items.append(items)
    return items


AS_IT_IS = {
    "containers": [(1,), {2}, frozenset(), bytearray(1), 2**70, collections.defaultdict(list)],
    "standard": [decimal.Decimal(1), datetime.datetime.now(zoneinfo.ZoneInfo("UTC")), range(2)],
    "numpy": [np.eye(2), np.float32(1), np.array(["a", 1], object), np.ones(2, ml_dtypes.bfloat16)],
    "numpy's subclasses": [np.ma.masked_equal([1, 2], 2), np.ma.masked, np.rec.array([(1, 2.0)])],
    "torch": [torch.ones(2), torch.bfloat16, torch.Size([1]), torch.nn.Parameter(torch.ones(1))],
    "layouts": [torch.eye(2).to_sparse(), torch.empty(2, device="meta")],
    "other layouts": [
        torch.eye(2).to_sparse_csr(),
        torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8),
        torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged),
    ],
    "image": PIL.Image.new("RGB", (2, 2)),
    "exceptions": [ValueError("a"), OSError(2, "b")],
    "pandas": [pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), pd.Timestamp(2026, 1, 2)],
    "pytz": pytz.timezone("Europe/Paris").localize(datetime.datetime(2026, 1, 2)),
}
WITH_ALLOW = {
    "dataclass": ([Score(1), Score.Inner(), lowercase()], "Score Score.Inner lowercase"),
    "named tuple": (Point(1, 2), "Point"),
    "enum": (Color.RED, "Color"),
    "tensor": (torch.ones(1).as_subclass(Weights), "Weights"),
    "factory": (collections.defaultdict(Score), "Score"),
    "exception": (Oops("a"), "Oops"),
}
NEVER = {
    "function": (make, f"{__name__}.make"),
    "rebuilt by a function": (Made(), f"{__name__}.make"),
    "method": (Score(1).method, "builtins.getattr"),
    "partial": (functools.partial(max, 1), "builtins.max"),
    "pattern": (re.compile("a"), "re._compile"),
    "cycle": (cycle(), "(its shape)"),
}


@pytest.fixture
def trial(tmp_path):
    """Audits a recording of a value, and sends it natively with what the audit says to allow."""

    def use(**settings):
        os.environ.update(settings)
        tokenwire.sglang.install()

    def trial(value):
        message = batch(1, customized_info={"key": [[value]]})
        frames = [entry(SENT, data=pickle.dumps(m, 5)) for m in (request(), message)]
        (tmp_path / "a.twr").write_bytes(recording(*frames, schema=exported()))
        audit = report("audit", tmp_path, status=mock.ANY)

        use(SGLANG_USE_PICKLE_IPC="0", TOKENWIRE_ALLOW=",".join(audit["allow"]))
        try:
            io_struct.msgpack_decode(io_struct.msgpack_encode(message))
        except tokenwire.EncodeError:
            return audit, False
        return audit, True

    with mock.patch.dict(os.environ):
        yield trial
    tokenwire.sglang.install()


@functools.cache
def exported():
    from tokenwire._codec import _export
    from tokenwire.sglang._messages import _schema

    return _export.dumps(_schema.of_sglang()).encode()


@pytest.mark.parametrize("name", AS_IT_IS)
def test_the_usual_values_need_nothing(trial, name):
    audit, is_carried = trial(AS_IT_IS[name])
    assert (audit["obstacles"], audit["allow"], audit["native"]) == ([], [], "yes")
    assert is_carried


@pytest.mark.parametrize("name", WITH_ALLOW)
def test_the_classes_that_it_names_are_enough(trial, name):
    value, classes = WITH_ALLOW[name]
    audit, is_carried = trial(value)
    assert audit["allow"] == [f"{__name__}.{cls}" for cls in classes.split()]
    assert (audit["native"], is_carried) == ("with TOKENWIRE_ALLOW", True)


@pytest.mark.parametrize("name", NEVER)
def test_what_no_setting_would_carry_is_an_obstacle(trial, name):
    value, obstacle = NEVER[name]
    audit, is_carried = trial(value)
    assert obstacle in [row["obstacle"] for row in audit["obstacles"]]
    assert (audit["native"], is_carried) == ("no", False)


def test_the_setting_is_a_line_of_its_own():
    frames = join(pickle.dumps([ipaddress.IPv4Address(1), Score(1)]))
    text = run("audit", *SCHEMA, stdin=frames, status=4).stdout.decode()
    assert f"\nTOKENWIRE_ALLOW=ipaddress.IPv4Address,{__name__}.Score\n" in text


@pytest.mark.parametrize("module", ["a;reboot #", "$(id)", "a b", "a,os", "a\0b", "a" * 600])
def test_a_name_cannot_put_anything_else_in_that_line(module):
    name = module.encode()
    data = b"\x80\x04X" + len(name).to_bytes(4, "little") + name + b"\x8c\x01A\x93)\x81."
    audit = report("audit", *SCHEMA, stdin=join(data), status=4)
    assert (audit["allow"], audit["native"]) == ([], "no")


def test_a_recording_that_is_cut_short_gives_no_promise(tmp_path):
    (tmp_path / "a.twr").write_bytes(recording(*[entry(SENT, data=pickle.dumps([1]))] * 2)[:-1])
    assert report("audit", tmp_path, status=1)["native"] == "unknown"
