import matplotlib
import pytest
from matplotlib import pyplot

from tests.posterior.conftest import no_graph_compilation  # noqa: F401

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")
