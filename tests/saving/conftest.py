import pytensor
import pytest


@pytest.fixture(autouse=True)
def no_graph_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
