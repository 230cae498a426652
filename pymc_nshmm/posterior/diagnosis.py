"""What a trace's own sample stats say about its chains, after an interrupt or a reload too."""

import json
import warnings
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nshmm.posterior.in_use import crowding_note
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.upstream.frames import LIBRARIES

# A chain this many nats below the range of the best one is in a mode of no weight.
FAR_BELOW = 20.0
# An attribute with some of each chain's densities, for a posterior that is passed on its own.
DENSITIES = "pymc_nshmm_log_densities"
BATCHES, FEWEST_TO_BATCH = 10, 100
# A mode counts if it holds this share of the draws, which takes so many crossings to estimate.
LEAST_MODE_SHARE, FEWEST_CROSSINGS = 0.05, 20
RIVALS = "The chains ended in different modes, which may hold comparable mass."
RIVALS_ADVICE = (
    "Pooled results weigh each mode by its number of chains, not by its mass. Compare the chains "
    "with idata.sel(chain=[k]); or help the model with fewer states, `min_duration`, tighter "
    "priors or `known_states`."
)


def sample_stat(idata: Any, posterior: xr.Dataset, *names: str) -> np.ndarray | None:
    """The first of these stats that the trace has for the posterior's chains: (chains, draws)."""
    stats = getattr(idata, "sample_stats", {})
    for name in names:
        if name in stats and stats[name].dims == ("chain", "draw"):
            own, wanted = stats[name].get_index("chain"), posterior.get_index("chain")
            # Joined runs may repeat a chain's number.
            places = np.arange(len(own)) if own.equals(wanted) else own.get_indexer_for(wanted)
            values = stats[name].to_numpy()[places].astype(float)
            if len(places) == len(wanted) and places.min() >= 0 and not np.isnan(values).all():
                return values
    return None


def recorded_densities(idata: Any, posterior: xr.Dataset) -> np.ndarray | None:
    """The log density of each draw, with the path summed out if the sampler gave that."""
    densities = sample_stat(idata, posterior, "log_marginal", "log_joint", "lp")
    noted = json.loads(posterior.attrs.get(DENSITIES, "{}"))
    chains = [str(chain) for chain in posterior.get_index("chain")]
    if densities is None and noted.keys() >= set(chains) and len(set(chains)) == len(chains):
        return np.array([noted[chain] for chain in chains])
    return densities


def density_attribute(idata: Any, posterior: xr.Dataset) -> dict[str, str]:
    """The attribute that holds ten evenly spaced log densities of each chain."""
    if (densities := recorded_densities(idata, posterior)) is None:
        return {}
    some = densities[:, np.linspace(0, densities.shape[1] - 1, 10).astype(int)].round(1).tolist()
    return {
        DENSITIES: json.dumps(dict(zip(map(str, posterior.get_index("chain")), some, strict=True)))
    }


def are_stuck(densities: np.ndarray) -> np.ndarray:
    """(chains,) whether each is far below the best, given (chains, draws) log densities."""
    with np.errstate(invalid="ignore"):
        medians = np.median(densities, axis=1)
        best = np.nan_to_num(medians, nan=-np.inf).argmax()
        return medians[best] - medians > FAR_BELOW + 3 * densities[best].std()


def left_out(chains: pd.Index, densities: np.ndarray) -> str:
    """Say which chains are far below the best."""
    stuck, medians = are_stuck(densities), np.median(densities, axis=1)
    gaps = ", ".join(f"{gap:.0f}" for gap in medians.max() - medians[stuck])
    return (
        f"The chains ended in different modes. The chains {chains[stuck].tolist()} are stuck "
        f"{gaps} nats below the best, and are left out of this result. Keep the others with "
        f"idata.sel(chain={chains[~stuck].tolist()}), or sample again."
    )


def warn_of(notes: list[str]) -> None:
    """Raise each note as a warning that points at the user's own line."""
    for note in notes:
        warnings.warn(note, skip_file_prefixes=LIBRARIES, stacklevel=2)


def findings(idata: Any, posterior: xr.Dataset, spec: ModelSpec) -> list[str]:
    """Say whether the chains differ in mode or in labels, and whether stays press on a cap."""
    disagreement = (
        _modes(idata, posterior)
        or _rivals(idata, posterior)
        or _few_crossings(idata, posterior)
        or _labels(idata, posterior)
    )
    capped = _cap(idata, posterior, spec.structure.cap)
    crowded = crowding_note(sample_stat(idata, posterior, "n_states"), spec)
    return [message for message in (disagreement, capped, crowded) if message]


def _mean_and_error(densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chain's mean, and its standard error by batch means or, of few draws, their sd."""
    if densities.shape[1] < FEWEST_TO_BATCH:
        return densities.mean(axis=1), densities.std(axis=1)
    batches = [batch.mean(axis=1) for batch in np.array_split(densities, BATCHES, axis=1)]
    return densities.mean(axis=1), np.std(batches, axis=0, ddof=1) / BATCHES**0.5


def _differ(means: np.ndarray, errors: np.ndarray, least: float) -> bool:
    """Whether two chains' means differ by `least`, and by 5 standard errors."""
    return any(
        abs(means[a] - means[b]) > max(least, 5 * np.hypot(errors[a], errors[b]))
        for a, b in combinations(range(len(means)), 2)
    )


def _modes(idata: Any, posterior: xr.Dataset) -> str:
    """A message if two chains' mean log densities differ by 2 nats."""
    densities = recorded_densities(idata, posterior)
    if densities is None or densities.shape[1] < 2 or not np.isfinite(densities).all():
        return ""
    means, errors = _mean_and_error(densities)
    if not _differ(means, errors, 2.0):
        return ""
    listed = f"Their mean log densities are {', '.join(f'{mean:.1f}' for mean in means)}."
    if np.ptp(means) < FAR_BELOW:
        return f"{RIVALS} {listed} {RIVALS_ADVICE}"
    best = posterior.get_index("chain")[np.argmax(means)]
    return (
        f"The chains ended in different modes, so do not pool them. {listed} Keep the highest with "
        f"idata.sel(chain=[{best}]) and run more chains to see whether it recurs; "
        "or help the model with fewer states, tighter priors or `known_states`."
    )


def _rivals(idata: Any, posterior: xr.Dataset) -> str:
    """A message if chains whose densities agree label the steps differently, however numbered."""
    shares = sample_stat(idata, posterior, "mode_agreement")
    if shares is None or (shares := shares[:, ~np.isnan(shares).any(axis=0)]).shape[1] < 5:
        return ""
    # These draws are far apart, but a slow chain's are still not independent.
    means, errors = shares.mean(axis=1), shares.std(axis=1) / 5**0.5
    if not _differ(means, errors, 0.03):
        return ""
    listed = ", ".join(f"{mean:.0%}" for mean in means)
    return f"{RIVALS} They match the search's best at {listed} of the steps. {RIVALS_ADVICE}"


def _rival_visits(idata: Any, posterior: xr.Dataset) -> np.ndarray | None:
    """(chains, draws, modes) whether each draw is in each mode that counts, if several do."""
    modes = sample_stat(idata, posterior, "mode")
    if modes is None or np.isnan(modes).any():
        return None
    visits = modes[:, :, None] == np.unique(modes)
    visits = visits[:, :, visits.mean(axis=(0, 1)) >= LEAST_MODE_SHARE]
    return visits if visits.shape[2] > 1 else None


def _cross_often(visits: np.ndarray) -> bool:
    """Whether every chain jumps, and together they enter or leave each mode often enough."""
    crossings = np.diff(visits, axis=1).sum(axis=1)
    return bool(crossings.any(axis=1).all() and crossings.sum(axis=0).min() >= FEWEST_CROSSINGS)


def _few_crossings(idata: Any, posterior: xr.Dataset) -> str:
    """A message if the draws lie in rival modes, and cross too seldom to weigh them."""
    visits = _rival_visits(idata, posterior)
    if visits is None or _cross_often(visits):
        return ""
    return f"{RIVALS} They jump between them too seldom to weigh them. {RIVALS_ADVICE}"


def visited_modes(idata: Any, posterior: xr.Dataset) -> str:
    """A message if the chains jump between rival modes often enough to weigh them."""
    visits = _rival_visits(idata, posterior)
    if visits is None or not _cross_often(visits):
        return ""
    shares = np.sort(visits.mean(axis=(0, 1)))[::-1]
    return (
        "Rival modes hold comparable mass: "
        f"{', '.join(f'{share:.0%}' for share in shares)} of the draws. Every chain "
        "jumps between them, so pooled results weigh them rightly, but a parameter's mean may lie "
        "in neither. The sample stat `mode` tells them apart."
    )


def moved_chains(idata: Any, posterior: xr.Dataset) -> str:
    """A message if some chains were moved to the best mode in tuning."""
    gaps = sample_stat(idata, posterior, "mode_gap")
    if gaps is None or not (moved := gaps[:, -1] > 0).any():
        return ""
    return (
        f"In tuning, the chains {posterior.get_index('chain')[moved].tolist()} were "
        f"{', '.join(f'{gap:.0f}' for gap in gaps[moved, -1])} nats below the best mode that "
        "was found, and moved to it. The sample stat `mode_gap` records this."
    )


def _labels(idata: Any, posterior: xr.Dataset) -> str:
    """A message if states changed labels in a tenth of the draws or more."""
    drifted = sample_stat(idata, posterior, "labels_drifted")
    if drifted is None or np.nanmean(drifted) < 0.1:
        return ""
    return (
        "States traded labels within or between chains, which spoils R-hat and summaries. Use "
        "idata = pymc_nshmm.relabel(idata), which needs each parameter to be one variable with a "
        "state axis; or fit fewer states, or tell them apart with priors."
    )


def _cap(idata: Any, posterior: xr.Dataset, cap: int) -> str:
    """A message if some stay came near the `cap` in a quarter of the draws or more."""
    pressing = sample_stat(idata, posterior, "near_cap")
    if pressing is None or pressing.mean() < 0.25:
        return ""
    return (
        f"Stays press on the cap of {cap} steps in {pressing.mean():.0%} of draws, so longer ones "
        "may have been cut in two. Raise `max_duration` or leave it out, or widen the table of "
        "durations."
    )
