from uuid import uuid4

import casadi as ca
import pytest

from dslc.compiler.native import kernel


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DSLC_CACHE", str(tmp_path))


@pytest.fixture
def compiled():
    """Compile symbols and expressions under a key that no other test uses."""

    def compile_anew(inputs, outputs, lanes=None):
        return kernel(uuid4().hex, lambda: ca.Function("f", inputs, outputs), lanes)

    return compile_anew


@pytest.fixture(params=["scalar", "lanes"])
def roles(request):
    """`roles(n)` is the `lanes` argument for n varying inputs, in each width."""
    return lambda count: ["varying"] * count if request.param == "lanes" else None
