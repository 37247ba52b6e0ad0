"""Tests that run a real SGLang server on tokenwire and compare it with one in pickle mode."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.answers", f"{__name__}.audit", f"{__name__}.scenarios")
