"""The chain's ``log_odds``, from the formula in ``switching``."""

from collections.abc import Hashable, Mapping

import numpy as np

from pymc_nshmm.builder.design import Design
from pymc_nshmm.builder.predictor import Predictor
from pymc_nshmm.spec.inputs import Covariate
from pymc_nshmm.spec.timeline import Timeline

# One sd of a covariate may multiply the odds of a move by about exp(this).
SLOPE_SCALE = 2.0
# A guess at the steps of data per stay in one state. It shapes only the sampler's coordinates.
STEPS_PER_STAY = 50


def switching_predictor(design: Design, allowed: np.ndarray, n_ends: int) -> Predictor:
    """Give the design coefficients for each of the (N, N) `allowed` moves.

    With end states, which have no row, an id's random effects are common to all its moves.
    """
    if not allowed.any():
        raise ValueError(
            "switching shifts the odds of moves between states, and this model has no such move. "
            "Leave it out, or use more states."
        )
    return Predictor(
        "switching",
        design,
        axes=("state", "next_state"),
        term_dim="term",
        unit=np.array(1.0),
        precision=np.array(1 / STEPS_PER_STAY),  # only the steps that end a stay say much
        mask=allowed[: len(allowed) - n_ends],
        slope_scale=SLOPE_SCALE,
        common=n_ends > 0,
        centred=len(design.blocks) == 1,
    )


def check_present(
    names: list[Hashable], values: Mapping[Hashable, np.ndarray], timeline: Timeline
) -> None:
    """Raise if one of these covariates of switching is missing in a row of the data."""
    for name in names:
        if (absent := np.isnan(values[name]) & (timeline.rows >= 0)).any():
            step = int(absent.argmax())
            remedy = (
                "No move enters a sequence's first step, so any typical value will do."
                if timeline.positions[step] == 0
                else "Fill it in, as with interpolate or ffill; or drop the row, which makes it a "
                "step with no readings and the covariates of the row before."
            )
            raise ValueError(
                f"The covariate {name!r} of switching is missing at {timeline.locate(step)} (row "
                f"{timeline.rows[step]} of data, counted from 0). {remedy}"
            )


def at_every_step(
    names: list[Hashable],
    values: Mapping[Hashable, np.ndarray],
    timeline: Timeline,
    covariates: Mapping[Hashable, Covariate],
) -> dict[Hashable, np.ndarray]:
    """These (T,) covariates of switching, carried from the row before into each inserted step."""
    check_present(names, values, timeline)
    steps = np.arange(len(timeline.rows))
    last = np.maximum.accumulate(np.where(timeline.rows >= 0, steps, 0))
    carried = {k: covariates[k].carried_forward(values[k][last], steps - last) for k in names}
    return {name: np.where(np.isnan(values[name]), x, values[name]) for name, x in carried.items()}
