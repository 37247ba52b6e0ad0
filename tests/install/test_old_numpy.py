"""numpy from before 1.25 has no `numpy.dtypes`, and other names for some classes."""

import os
import subprocess
import sys
from typing import Any

import numpy as np
import pytest

from tests.values import assert_same
from tokenwire import Codec

ECHO = """
import pickle, sys, typing, numpy, tokenwire
assert numpy.__version__ == "1.23.5"
codec = tokenwire.Codec(typing.Any)
values = codec.decode(sys.stdin.buffer.read())
unpickled = tokenwire.unwrap_from_pickle(tokenwire.PickleWrapper(pickle.dumps(values)))
sys.stdout.buffer.write(codec.encode([values, unpickled]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="no such numpy runs on this Python")
def test_a_peer_with_an_old_numpy_reads_and_writes_the_same_values(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path, "numpy==1.23.5"]
    subprocess.run(install, check=True)
    values = [
        np.arange(6.0).reshape(2, 3).T,
        np.array([1, "a"], object),
        np.zeros(2, "i4,O"),
        [np.bool_(True), np.float32(1), np.datetime64("2026-01-01"), np.str_("é")],
        [np.dtype("f4"), np.dtype("f4").newbyteorder()],
    ]
    codec = Codec(Any)
    echoed = subprocess.check_output(
        [sys.executable, "-c", ECHO],
        input=codec.encode(values),
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
    )
    assert_same(codec.decode(echoed), [values, values])
