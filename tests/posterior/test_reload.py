import pickle
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytensor

import pymc_nshmm as ns
from tests.posterior.tiny import prior_trace


def dated_sequences():
    rng = np.random.default_rng(0)
    stamps = pd.date_range("2024-01-01", periods=15, freq="h", tz="Asia/Tokyo")
    frame = pd.DataFrame(
        {"id": ["a"] * 15 + ["b"] * 15, "n": rng.poisson(4, 30)}, stamps.append(stamps)
    )
    return ns.build_model(frame, 2, sequence="id", state_names=["low", "high"])


def answers(idata):
    with dated_sequences():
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


def test_a_new_process_gives_the_same_answers(tmp_path, request):
    idata = prior_trace(dated_sequences())
    idata.to_netcdf(tmp_path / "trace.nc")
    here = answers(idata)
    command = [sys.executable, "-m", "tests.posterior.test_reload", tmp_path / "trace.nc"]
    output = subprocess.run(
        command, cwd=request.config.rootpath, stdout=subprocess.PIPE, check=True
    )
    for mine, theirs in zip(here, pickle.loads(output.stdout), strict=True):
        np.testing.assert_array_equal(mine, theirs)

    idata.to_netcdf(tmp_path / "completed.nc")
    reloaded = az.from_netcdf(tmp_path / "completed.nc")
    np.testing.assert_array_equal(answers(reloaded)[-1], here[-1])


if __name__ == "__main__":
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        pickle.dump(answers(az.from_netcdf(sys.argv[1])), sys.stdout.buffer)
