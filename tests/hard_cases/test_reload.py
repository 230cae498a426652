"""Saved to netCDF and loaded in a new process, a trace gives identical scores and states."""

import pickle
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest

import pymc_nshmm as ns
from tests.hard_cases.interfaces import fit


def dated_sequences():
    rng = np.random.default_rng(0)
    stamps = pd.date_range("2024-01-01", periods=15, freq="h", tz="Asia/Tokyo")
    frame = pd.DataFrame(
        {"id": ["a"] * 15 + ["b"] * 15, "n": rng.poisson(4, 30)}, stamps.append(stamps)
    )
    return ns.build_model(frame, 2, sequence="id", state_names=["low", "high"], order_by="n")


def by_hand():
    y = np.random.default_rng(0).poisson(np.repeat([2, 9, 2], 10))
    with pm.Model(coords={"state": ["low", "high"], "sequence": ["a", "b"]}) as model:
        durations = pm.Poisson.dist(pm.Gamma("eps", 9, 1, dims="state"))
        z = ns.SemiMarkovChain("z", [0.5, 0.5], 1 - np.eye(2), durations, lengths=[18, 12])
        pm.Poisson("n", pm.Gamma("n_rate", 2, 0.3, dims="state")[z], observed=y)
    return model


MODELS = {
    "built": dated_sequences,
    "written": by_hand,
    "marginal": lambda: ns.marginalize(by_hand()),
}


def answers(name, idata):
    with MODELS[name]():
        results = [
            ns.state_probabilities(idata),
            *(
                ns.most_likely_path(idata, method)
                for method in ("marginal", "best_draw", "viterbi")
            ),
            ns.stays(idata)["length"],
            ns.stays(idata, summary=True),
            ns.check_stays(idata),
            ns.stay_distributions(idata).to_dataarray(),
            ns.transition_probabilities(idata).to_dataarray(),
            ns.forecast(idata, 3, samples=20)["n"],
            ns.remaining_time(idata, "high", samples=20),
            ns.LiveFilter(idata, resume=True, sequence="b").update(3),
            ns.one_step_scores(idata),
            ns.pseudo_residuals(idata),
            ns.relabel(idata).posterior["n_rate"],
            ns.compute_log_likelihood(idata).log_likelihood["n"],
            ns.sample_states(idata).posterior["z"],
        ]
    return [np.asarray(result) for result in results]


def reloaded_answers(folder):
    return {name: answers(name, az.from_netcdf(f"{folder}/{name}.nc")) for name in MODELS}


@pytest.mark.slow
def test_a_new_process_gives_the_same_answers(tmp_path, request):
    traces = {name: fit(make(), draws=4) for name, make in MODELS.items()}
    for name, idata in traces.items():
        idata.to_netcdf(tmp_path / f"{name}.nc")
    here = {name: answers(name, idata) for name, idata in traces.items()}
    command = [sys.executable, "-m", "tests.hard_cases.test_reload", tmp_path]
    output = subprocess.run(
        command, cwd=request.config.rootpath, stdout=subprocess.PIPE, check=True
    )
    np.testing.assert_equal(pickle.loads(output.stdout), here)

    # By now this trace holds the paths that `sample_states` added.
    traces["marginal"].to_netcdf(tmp_path / "completed.nc")
    completed = az.from_netcdf(tmp_path / "completed.nc")
    np.testing.assert_array_equal(answers("marginal", completed)[-1], here["marginal"][-1])


if __name__ == "__main__":
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        pickle.dump(reloaded_answers(sys.argv[1]), sys.stdout.buffer)
