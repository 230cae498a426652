"""Other projects' internals are used under `upstream/` alone, and fail loudly there."""

import ast
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from pytensor.link.basic import JITLinker
from pytensor.link.numba.linker import NumbaLinker

import pymc_nshmm
from pymc_nshmm.posterior.coordinates import with_labels
from pymc_nshmm.upstream import xarray_labels
from pymc_nshmm.upstream.attributes import share_coords, worker_count
from pymc_nshmm.upstream.changes import UpstreamChangedError
from pymc_nshmm.upstream.linker import reusing_mode

PACKAGE = Path(pymc_nshmm.__file__).parent
FRAMES = {"currentframe", "_getframe", "f_back", "f_locals", "monitoring"}
# Public in spite of the underscore: a named tuple's, and how PyMC is told of a distribution.
PUBLIC = {"_replace", "_asdict", "_fields", "_make"}
PUBLIC |= {"_logprob", "_support_point", "_default_transform"}


def names_used(tree):
    """Attributes of anything but `self`, names given to `getattr`, and names imported."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "cls")):
                pass
            case ast.Attribute(attr=name):
                yield name
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=name), *_]):
                yield name
            case ast.ImportFrom(module=module, names=imported):
                yield from [*module.split("."), *(each.name for each in imported)]


def names_defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def test_frames_and_private_names_are_used_under_upstream_alone():
    """A private name counts as another project's if no file of ours defines it."""
    trees = {
        file.relative_to(PACKAGE).as_posix(): ast.parse(file.read_text())
        for file in PACKAGE.rglob("*.py")
        if file.parent.name != "upstream"
    }
    allowed = PUBLIC.union(*map(names_defined, trees.values()))
    found = {
        (file, name)
        for file, tree in trees.items()
        for name in names_used(tree)
        if name in FRAMES or (name[0] == "_" and not name.endswith("__") and name not in allowed)
    }
    assert not found


def test_shared_coords_follow_a_resized_dim():
    source, model = pm.Model(coords={"time": [0, 1]}), pm.Model()
    share_coords(model, source)
    source.set_dim("time", 3, [0, 1, 2])
    assert model.coords["time"] == (0, 1, 2) and model.dim_lengths["time"].eval() == 3


def test_coords_that_are_kept_elsewhere_are_reported():
    class Changed(pm.Model):
        coords = property(lambda self: {})

    with pytest.raises(UpstreamChangedError, match=r"Model\._coords"):
        share_coords(Changed(), pm.Model())


def test_a_linker_that_has_changed_is_reported_and_left_alone(monkeypatch):
    for linker in (NumbaLinker, JITLinker):
        monkeypatch.delattr(linker, "jit_compile")
    with pytensor.config.change_flags(mode="NUMBA"), pytest.warns(match="jit_compile"):
        assert type(reusing_mode().linker) is NumbaLinker


def test_worker_count():
    with ThreadPoolExecutor(3) as pool:
        assert (worker_count(pool), worker_count(Executor())) == (3, 1)


def test_without_the_adapter_of_xarray_plain_labels_still_work(monkeypatch):
    monkeypatch.setattr(xarray_labels, "PandasIndexingAdapter", object)
    values, days = xr.DataArray([1, 2], dims="time"), pd.date_range("2020", periods=2)
    assert with_labels(values, {"time": days}).sel(time="2020-01-02") == 2
    with pytest.raises(UpstreamChangedError, match=f"which xarray {xr.__version__} does not"):
        with_labels(values, {"time": days.tz_localize("Europe/Paris")})


def test_predictive_sampling_that_passes_the_model_by_is_refused(monkeypatch):
    model = pymc_nshmm.build_model([0.1, 0.3, 2.2, 2.0, 0.2, 2.4], 2)
    monkeypatch.setattr(pm.sampling.forward, "compile_forward_sampling_function", lambda: None)
    with pytest.raises(UpstreamChangedError, match="compile_fn"):
        pm.sample_prior_predictive(model=model)
