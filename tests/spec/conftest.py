import pytest
from pytensor.link.numba.linker import NumbaLinker


@pytest.fixture
def no_compiling(monkeypatch):
    """Fail if PyTensor hands a graph to numba."""
    monkeypatch.setattr(NumbaLinker, "make_all", lambda *_, **__: pytest.fail("It compiled."))
