from tests.posterior.conftest import no_graph_compilation  # noqa: F401
