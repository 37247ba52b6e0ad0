"""Compares the JSON answers of two servers."""

import math
import re

ROUNDING = 1e-3
"""How far a float32 result may move when the same sums are taken in another order."""

_VARYING_KEYS = {"id", "created"}
# The rest of meta_info is ids, ranks and timings, whose names change with each release.
_STABLE_META_INFO = re.compile(
    r".*_tokens(_details)?|.*logprobs.*|finish_reason|hidden_states|num_retractions|tag_.*"
    r"|weight_versions?"
)


def assert_same(actual, expected, tolerance=0.0, path="answer"):
    """Require equal values of equal types, request ids and timings aside."""
    assert type(actual) is type(expected), f"{path}: {actual!r}, not {expected!r}"
    if isinstance(expected, dict):
        assert _stable_keys(actual, path) == _stable_keys(expected, path), path
        for key in _stable_keys(expected, path):
            assert_same(actual[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance), path
    else:
        assert actual == expected, path


def _stable_keys(answer, path):
    if path.endswith(".meta_info"):
        return sorted(filter(_STABLE_META_INFO.fullmatch, answer))
    return sorted(answer.keys() - _VARYING_KEYS)
