import os
from pathlib import Path

import pytest

# PyTensor otherwise leaves a file in the temporary folder for every function that it generates.
# The variable reaches the processes that tests start, too.
GENERATED = Path(__file__).parents[1] / ".pytest_cache" / "generated"
os.environ["PYTENSOR_FLAGS"] = f"generated_src_dir='{GENERATED}',{os.getenv('PYTENSOR_FLAGS', '')}"

COLLECTED = set()


def pytest_itemcollected(item):
    """Every xdist worker collects all tests, and does so before `-m` deselects any."""
    COLLECTED.add(item.path.resolve())


@pytest.fixture
def collected_files():
    return COLLECTED
