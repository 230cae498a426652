import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.step.starts.features import features

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

FRAME = pd.DataFrame(np.random.default_rng(0).normal([0, 50], size=(30, 2)), columns=["a", "b"])
FRAME.loc[[4, 20], "a"] = FRAME.loc[9, "b"] = np.nan
STANDARD = ((FRAME - FRAME.mean()) / FRAME.std()).fillna(0)


def test_a_hole_leaves_each_written_channel_in_its_column():
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=30)
        mu = pm.Normal("mu", shape=(2, 2))
        pm.Normal("y", mu[z], observed=FRAME.to_numpy())
        pm.Normal("none", mu[z[:0], 0], observed=np.zeros(0))
    np.testing.assert_allclose(features(read_model(model)), STANDARD, atol=1e-6)


def test_a_built_channel_is_one_column_with_holes_and_lags():
    model = ns.build_model(FRAME, 2, lags=1, covariance="full")
    np.testing.assert_allclose(features(read_model(model)), STANDARD, atol=1e-6)
