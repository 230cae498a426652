import os
from pathlib import Path

import pytest

# PyTensor otherwise leaves a file in the temporary folder for every function that it generates.
# The variable reaches the processes that tests start, too.
GENERATED = Path(__file__).parents[1] / ".pytest_cache" / "generated"
os.environ["PYTENSOR_FLAGS"] = f"generated_src_dir='{GENERATED}',{os.getenv('PYTENSOR_FLAGS', '')}"

COLLECTED = set()

# Two workers take the files in turn. These lead, so that the workers begin by compiling different
# kernels, which they then share through the cache, and so that no long file comes last.
FIRST = ["hard_cases/test_shape", "kernels/test_switching", "step/test_conjugacy", "test_docs"]


def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / f"{name}.py": place for place, name in enumerate(FIRST)}
    items.sort(key=lambda item: places.get(item.path, len(FIRST)))


def pytest_itemcollected(item):
    """Every xdist worker collects all tests, and does so before `-m` deselects any."""
    COLLECTED.add(item.path.resolve())


@pytest.fixture
def collected_files():
    return COLLECTED
