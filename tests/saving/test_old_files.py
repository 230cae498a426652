"""Files of each format open, and say what they said when they were saved.

`python -m tests.saving.test_old_files` writes those of the present format, if there are none.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.builder.saving.document import read_document, write_document
from pymc_nshmm.builder.saving.records import CODECS, FORMAT
from tests.saving.cases import CASES, NAMES, jittered_trace, ordered, table
from tests.saving.test_format import INDEXES, STEPS

FOLDER = Path(__file__).parents[1] / "traces"
FORMATS = range(1, FORMAT + 1)
NEW_ROWS = pd.DataFrame({"id": "b", "cycle": range(1, 7), "y": [0.1, -0.4, 1.9, 4.2, 3.7, 4.4]})
SMALL_INDEXES = [index for index in INDEXES if len(index) < 100]


def with_new_rows(model):
    return ns.with_data(model, NEW_ROWS, same_units=True)


@pytest.mark.parametrize("number", FORMATS)
@pytest.mark.parametrize("name", ["whole", "no-data"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_an_old_file_gives_its_old_scores(number, name):
    idata, model = ns.load(FOLDER / f"format-{number}-{name}.nc")
    model = model if name == "whole" else with_new_rows(model)
    scores = ns.one_step_scores(idata, model=model)
    np.testing.assert_allclose(scores, idata.attrs["scores"], rtol=1e-8)


@pytest.mark.parametrize("number", FORMATS)
def test_old_labels_and_steps(number):
    text = (FOLDER / f"format-{number}-labels.json").read_text()
    indexes, labels, steps = read_document(text, {}, CODECS)
    assert [x.tolist() for x in indexes] == labels == [x.tolist() for x in SMALL_INDEXES]
    assert list(map(repr, steps)) == list(map(repr, STEPS))


def write_files():
    rows = table(0)
    priors = {"y_mean": ordered, "duration_shape": 2, "duration_scale": pm.Gamma.dist(3, 0.5)}
    whole = ns.build_model(
        rows[["id", "when", "y", "x", "kind", "label", "zero_inflated_gamma"]],
        2,
        sequence="id",
        time="when",
        emissions={"zero_inflated_gamma": "gamma"},
        lags=1,
        covariates={"y": "poly(x, 2) + kind + (1 | id)"},
        switching="cc(hour, k=5) + log(x)",
        min_duration=2,
        known_states="label",
        priors=priors,
        **NAMES,
    )
    rows = rows[["id", "y"]].assign(cycle=rows.groupby("id").cumcount() + 1)
    fleet = ns.build_model(rows, sequence="id", time="cycle", **CASES["fleet"][1])
    for name, model in {"whole": whole, "no-data": fleet}.items():
        if not (path := FOLDER / f"format-{FORMAT}-{name}.nc").exists():
            idata, scored = jittered_trace(model), model if model is whole else None
            scores = ns.one_step_scores(idata, model=scored or with_new_rows(model))
            idata.attrs["scores"] = scores.to_numpy()
            ns.save(idata, path, model, include_data=model is whole)
    if not (path := FOLDER / f"format-{FORMAT}-labels.json").exists():
        labels = [index.tolist() for index in SMALL_INDEXES]
        path.write_text(write_document([SMALL_INDEXES, labels, STEPS], CODECS)[0] + "\n")


if __name__ == "__main__":
    write_files()
