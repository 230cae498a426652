"""The planted faults still fit the source, so that `make faults` cannot rot unseen."""

from pathlib import Path

import pytest

from calibration.faults import patched
from calibration.planted import FAULTS

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_matches_one_place_and_names_a_test(fault):
    source = (ROOT / "pymc_nshmm" / fault.file).read_text()
    assert patched(fault, source) != source
    file, test = fault.test.partition("[")[0].split("::")
    assert f"def {test}(" in (ROOT / "tests/step" / file).read_text()
