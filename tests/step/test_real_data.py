"""Default fits of real recordings, which are not part of the project. Run with `-m slow -s`."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from tests.step.test_starts import accuracy, papers_model, said, worst_rhat

DATA = Path(__file__).parents[3] / "shared/data"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA.exists(), reason="needs the recordings"),
]


def fit(name, model, labels, caplog, checks=False):
    """Each chain's share of right labels. Chains must agree, or the run must say otherwise."""
    start = time.perf_counter()
    idata = pm.sample(
        model=model, chains=4, random_seed=0, progressbar=False, compute_convergence_checks=checks
    )
    seconds, rhat = time.perf_counter() - start, worst_rhat(idata)
    shares = [np.nan]
    if labels is not None:
        truth = pd.factorize(labels)[0]
        shares = [accuracy(idata.sel(chain=[chain]), truth)[0] for chain in range(4)]
    gap = np.ptp(idata.sample_stats["log_joint"].mean("draw").to_numpy())
    warned = "different modes" in said(caplog)
    print(
        f"\n{name}: {np.round(shares, 3)}, R-hat {rhat:.3f}, gap {gap:.1f}",
        f"{warned=}, {seconds:.0f} s",
    )
    assert rhat < 1.05 or warned
    return min(shares)


@pytest.mark.parametrize("bee", [4, 5, 6])
@pytest.mark.parametrize("binned", [False, True])
def test_bees(bee, binned, caplog):
    dance = pd.read_csv(DATA / "bee_dance.csv").query(f"bee == {bee}")
    if binned:
        model = papers_model(pd.qcut(dance["turn"], 7, labels=False).to_numpy())
        fit(f"bee {bee}, the paper's model", model, dance["state"], caplog, checks=True)
    else:
        assert fit(f"bee {bee}", ns.build_model(dance["turn"], 3), dance["state"], caplog) >= 0.9


CYCLE = np.roll(np.eye(4, dtype=bool), 1, axis=1)


@pytest.mark.parametrize(
    ("file", "label", "unused", "options"),
    [
        ("actigraphy", "diary", ["time"], {"n_states": 2}),
        ("muskox", None, ["date", "tday"], {"n_states": 3}),
        ("heart_sounds", "state", ["time_s"], {"n_states": 4, "sequence": "recording"}),
        (
            "heart_sounds",
            "state",
            ["time_s"],
            {"n_states": 4, "sequence": "recording", "allowed": CYCLE},
        ),
        ("mocap6", "action", [], {"n_states": 12, "sequence": "sequence"}),
        ("mocap6", "action", [], {"n_states": 12, "sequence": "sequence", "lags": 1}),
    ],
)
def test_chains_agree_or_say_so(file, label, unused, options, caplog):
    frame = pd.read_csv(DATA / f"{file}.csv").drop(columns=unused)
    if "sequence" in options:
        frame = frame.sort_values(options["sequence"], kind="stable", ignore_index=True)
    labels = frame.pop(label) if label else None
    labels = labels == "ACTIVE" if file == "actigraphy" else labels
    fit(f"{file} {list(options)[1:]}", ns.build_model(frame, **options), labels, caplog)
