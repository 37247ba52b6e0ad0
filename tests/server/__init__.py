"""Tests that run a real SGLang server on tokenwire and compare it with one in pickle mode."""

import pytest

for _helper in ("answers", "audit", "odd_requests", "scenarios", "topology"):
    pytest.register_assert_rewrite(f"{__name__}.{_helper}")
