"""What is refused at `save` and at `load`, and that a write is all or nothing."""

import errno
import json
import os
from hashlib import sha256

import arviz as az
import h5py
import numpy as np
import pymc as pm
import pytest

import pymc_nshmm as ns
from tests.saving.cases import fitted, table


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    idata, model = fitted("known")
    with model:
        ns.save(idata, path := tmp_path_factory.mktemp("saved") / "fit.nc")
    return path.read_bytes()


@pytest.fixture
def path(content, tmp_path):
    (tmp_path / "fit.nc").write_bytes(content)
    return tmp_path / "fit.nc"


def test_arviz_opens_the_file(path):
    opened = az.from_netcdf(path)
    assert opened.attrs["pymc_nshmm_format"] == 1
    assert opened.posterior["y_mean"].equals(fitted("known")[0].posterior["y_mean"])
    assert "y_mean[low]" in az.summary(opened, kind="stats").index


def test_a_loaded_fit_saves_over_its_own_file(path):
    path.chmod(0o640)
    idata, model = ns.load(path)
    ns.save(idata.isel(draw=[0]), path, model)
    assert ns.load(path)[0].posterior.sizes["draw"] == 1
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("share", [0, 0.0001, 0.01, 0.5, 0.999])
def test_a_truncated_file(path, content, share):
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="truncated or damaged"):
        ns.load(path)


def test_a_changed_draw_or_scale_is_found(path, content):
    draw = fitted("known")[0].posterior["y_mean"].to_numpy().tobytes()
    for old, new in [(draw, draw[::-1]), (b'"typical_stay":50', b'"typical_stay":60')]:
        assert content.count(old) == 1
        path.write_bytes(content.replace(old, new))
        with pytest.raises(ValueError, match="truncated or damaged"):
            ns.load(path)


def test_foreign_files(path):
    fitted("known")[0].to_netcdf(path)
    with pytest.raises(ValueError, match=r"holds no model.*az\.from_netcdf"):
        ns.load(path)
    table(0).to_pickle(path)
    with pytest.raises(ValueError, match="not a saved fit"):
        ns.load(path)
    with pytest.raises(FileNotFoundError):
        ns.load(path.with_name("other.nc"))


def test_a_newer_format(path):
    with h5py.File(path, "r+") as file:
        file.attrs["pymc_nshmm_format"] = 2
        del file["pymc_nshmm"]
    with pytest.raises(ValueError, match=r"newer release.*format 2.*Upgrade"):
        ns.load(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"type":"scales"', '"type":"pathlib.Path"', "the type 'pathlib.Path'"),
        ('"name":"normal"', '"name":"laplace"', "the family 'laplace'"),
        ('"lags":0', '"lags":0,"leads":1', "the field of a likelihood 'leads'"),
        ('"dtype":"float64"', '"dtype":"object"', "the dtype 'object'"),
    ],
)
def test_only_listed_names_are_read(path, old, new, cause):
    with h5py.File(path, "r+") as file:
        attrs = file["pymc_nshmm"].attrs
        text = attrs["model"].replace(old, new)
        assert json.loads(text) != json.loads(attrs["model"])
        attrs["model"], attrs["sha256"] = text, sha256(text.encode()).hexdigest()
    with pytest.raises(ValueError, match=f"newer release.*{cause}"):
        ns.load(path)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(path, content, monkeypatch, error):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    idata, model = fitted("known")
    with pytest.raises(type(error)):
        ns.save(idata.isel(draw=[0]), path, model)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == content


def by_hand(y):
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=len(y))
        pm.Normal("y", pm.Normal("y_mean", shape=2)[z], observed=y)
    return model


def altered(y):
    with ns.build_model(y, 2) as model:
        pm.Potential("penalty", -model["y_mean"].sum())
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (by_hand, r"written by hand.*to_netcdf"),
        (altered, "changed after build_model"),
        (
            lambda y: ns.build_model(y, 2, emissions=lambda mean=0.0: pm.Laplace.dist(mean, 1)),
            r"function in emissions\['y'\].*a family that has a name",
        ),
        (
            lambda y: ns.build_model(y, 2, durations=lambda: pm.Poisson.dist([3, 4])),
            "function in durations",
        ),
        (lambda y: ns.build_model(y, 3), "does not belong to this model"),
    ],
)
def test_what_cannot_be_saved_is_refused(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ns.save(fitted("known")[0], tmp_path / "fit.nc", make(table(0)["y"].to_numpy()))
    assert not list(tmp_path.iterdir())


def test_mistaken_arguments(tmp_path):
    idata, model = fitted("known")
    with pytest.raises(TypeError, match="Pass model="):
        ns.save(idata, tmp_path / "fit.nc")
    with pytest.raises(TypeError, match="in that order"):
        ns.save(idata, model, tmp_path / "fit.nc")
    with pytest.raises(FileNotFoundError, match=r"Nothing was saved.*fit\.nc"):
        ns.save(idata, tmp_path / "absent" / "fit.nc", model)
    noted = idata.copy()
    noted.attrs["notes"] = {"by": "me"}
    with pytest.raises(ValueError, match=r"netCDF cannot"):
        ns.save(noted, tmp_path / "fit.nc", model)
