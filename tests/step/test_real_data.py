"""Default fits of real recordings, which are not part of the project. Run with `-m slow -s`."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from tests.step.test_starts import accuracy, papers_model, said, with_path, worst_rhat

DATA = Path(__file__).parents[3] / "shared/data"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA.exists(), reason="needs the recordings"),
]


class Outcome(NamedTuple):
    accuracy: float  # the worst chain's share of right labels
    rhat: float
    gap: float  # the range of the chains' mean `log_marginal`
    warned: bool

    def assert_one_mode(self):
        assert self.rhat < 1.05
        assert self.gap < 10
        assert not self.warned


def fit(name, model, labels, caplog):
    start = time.perf_counter()
    idata = pm.sample(
        model=model,
        chains=4,
        var_names=with_path(model),
        random_seed=0,
        progressbar=False,
        compute_convergence_checks=False,
    )
    seconds, rhat = time.perf_counter() - start, worst_rhat(idata)
    shares = [np.nan]
    if labels is not None:
        truth = pd.factorize(labels)[0]
        shares = [accuracy(idata.sel(chain=[chain]), truth)[0] for chain in range(4)]
    gap = np.ptp(idata.sample_stats["log_marginal"].mean("draw").to_numpy())
    warned = "different modes" in said(caplog)
    print(
        f"\n{name}: {np.round(shares, 3)}, R-hat {rhat:.3f}, gap {gap:.1f}",
        f"{warned=}, {seconds:.0f} s",
    )
    return Outcome(min(shares), rhat, gap, warned)


def dance_of(bee):
    return pd.read_csv(DATA / "bee_dance.csv").query(f"bee == {bee}")


@pytest.mark.parametrize("bee", [4, 5, 6])
def test_bees(bee, caplog):
    dance = dance_of(bee)
    outcome = fit(f"bee {bee}", ns.build_model(dance["turn"], 3), dance["state"], caplog)
    outcome.assert_one_mode()
    assert outcome.accuracy >= 0.9


@pytest.mark.parametrize("bee", [4, 5, 6])
def test_bees_under_the_papers_model(bee, caplog):
    dance = dance_of(bee)
    model = papers_model(pd.qcut(dance["turn"], 7, labels=False).to_numpy())
    outcome = fit(f"bee {bee}, the paper's model", model, dance["state"], caplog)
    outcome.assert_one_mode()
    assert outcome.accuracy >= 0.88


def fit_file(file, label, unused, options, caplog):
    frame = pd.read_csv(DATA / f"{file}.csv").drop(columns=unused)
    if "sequence" in options:
        frame = frame.sort_values(options["sequence"], kind="stable", ignore_index=True)
    labels = frame.pop(label) if label else None
    labels = labels == "ACTIVE" if file == "actigraphy" else labels
    return fit(f"{file} {list(options)[1:]}", ns.build_model(frame, **options), labels, caplog)


HEARTS = {"n_states": 4, "sequence": "recording"}
CYCLE = np.roll(np.eye(4, dtype=bool), 1, axis=1)


@pytest.mark.parametrize(
    ("file", "label", "unused", "options", "least"),
    [
        ("actigraphy", "diary", ["time"], {"n_states": 2}, 0.81),
        ("muskox", None, ["date", "tday"], {"n_states": 3}, None),
        ("heart_sounds", "state", ["time_s"], HEARTS, 0.45),
        ("heart_sounds", "state", ["time_s"], HEARTS | {"allowed": CYCLE}, 0.53),
    ],
)
def test_chains_agree(file, label, unused, options, least, caplog):
    outcome = fit_file(file, label, unused, options, caplog)
    outcome.assert_one_mode()
    assert label is None or outcome.accuracy >= least


def test_three_bees_together_mix_over_their_two_modes(caplog):
    options = {"n_states": 3, "sequence": "bee", "lags": 1}
    fit_file("bee_dance", "state", [], options, caplog).assert_one_mode()


@pytest.mark.parametrize(("min_duration", "least"), [(None, 0.62), (20, 0.78)])
def test_motion_capture(min_duration, least, caplog):
    """Without a minimum stay, the best modes cut the labelled actions into phases."""
    options = {"n_states": 12, "sequence": "sequence", "lags": 1, "min_duration": min_duration}
    outcome = fit_file("mocap6", "action", [], options, caplog)
    assert outcome.gap < 50 and outcome.accuracy >= least
