import pytensor
import pytest


@pytest.fixture
def interpreted():
    """Run graphs in Python, where compiling each would take seconds and is not the point."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield
