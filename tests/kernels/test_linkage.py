import os
import subprocess
import sys

import pytest

MODULE = """
import numpy as np
from pymc_nshmm.kernels.jit import kernel, stage

@stage
def halve(x: int) -> float:
    if x < 0:
        raise ValueError("negative")
    return x / 2

@kernel
def ones(size: int) -> np.ndarray:
    return np.ones(size)

@kernel
def caller(x: int, wanted: bool) -> float:
    return ones(3).sum() + (halve(x) if wanted else 0.0)

@kernel
def whole(x: int) -> float:
    return x

@kernel
def twice(x: int) -> float:
    return 2 * whole(x)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linkage")
    (folder / "example.py").write_text(MODULE)
    paths = os.pathsep.join([str(folder), *sys.path])

    def printed(script):
        command = [sys.executable, "-c", f"from example import *\n{script}"]
        result = subprocess.run(
            command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    return printed


@pytest.mark.slow
def test_a_cached_caller_compiles_a_branch_when_it_first_runs(run):
    script = "print(caller(5, {}), len(halve.dispatcher.signatures))\n"
    hits = "print(len(caller.dispatcher.stats.cache_hits))"
    assert run(script.format(False)) == ["3.0", "0"]
    assert run(script.format(True) + hits) == ["5.5", "1", "1"]


def test_errors_reach_python_and_spoil_nothing(run):
    script = """
def interrupt(signature):
    raise KeyboardInterrupt

def show(x):
    try:
        print(caller(x, True))
    except (KeyboardInterrupt, ValueError) as error:
        print(type(error).__name__)

halve.dispatcher.compile = interrupt
show(5)
del halve.dispatcher.compile
show(-1)
show(5)
"""
    assert run(script) == ["KeyboardInterrupt", "ValueError", "5.5"]


def test_a_result_of_another_type_is_not_misread(run):
    script = """
whole(3)
try:
    twice(3)
except TypeError as error:
    print(error)
"""
    assert " ".join(run(script)) == "whole returns int64, but is annotated as float64."


@pytest.mark.parametrize(
    "gone", ["cgutils.add_global_variable", "callconv.CPUCallConv.call_function"]
)
def test_a_missing_part_of_numba_is_named(run, gone):
    script = f"""
import numba
from numba.core import callconv, cgutils
from pymc_nshmm.upstream.changes import UpstreamChangedError

ones(1)
del {gone}
try:
    numba.njit(lambda: ones(1))()
except UpstreamChangedError as error:
    print(error)
"""
    name = gone.rpartition(".")[2]
    assert f"`{name}`, which numba" in " ".join(run(script))
