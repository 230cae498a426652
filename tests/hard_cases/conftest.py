import pytensor
import pytest


@pytest.fixture(autouse=True)
def backend(request):
    """Graphs run in Python, as compiling each takes seconds; slow tests compile them."""
    slow = request.node.get_closest_marker("slow")
    with pytensor.config.change_flags(**{} if slow else {"mode": "FAST_COMPILE", "cxx": ""}):
        yield
