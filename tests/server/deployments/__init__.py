"""SGLang's larger deployments in native mode, against a plain server in pickle mode."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.checks")
