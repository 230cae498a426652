"""Units that take up a model's sequences where their data end."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from pymc_nshmm.builder.emissions import history_of
from pymc_nshmm.builder.recipe import Built, built_from
from pymc_nshmm.builder.switching import at_every_step
from pymc_nshmm.inference import possible_states
from pymc_nshmm.posterior.live.feed import Feed
from pymc_nshmm.posterior.live.step_model import Step
from pymc_nshmm.posterior.live.units import Unit


def resumed_units(feed: Feed, origins: Mapping[Hashable, int]) -> Iterator[Unit]:
    """Yield a unit for each id, at the last step of the sequence in this position."""
    fit, chains = feed.fit, feed.model.chains
    ends = [draw.chain.filter_state(draw.log_emissions) for draw in fit.draws("Catching up")]
    ends = [end for end in ends for _ in range(chains.n_draws // fit.size)]
    built = built_from(fit.model)
    unfitted = _Unfitted(feed, built) if built and built.extended else None
    for key, origin in origins.items():
        filtered, stop = chains.resumed(ends, origin), int(fit.lengths[: origin + 1].sum())
        unit = Unit(
            key,
            origin,
            tuple(emission.history(np.array([origin]))[0] for emission in feed.emissions),
            *feed.inputs.of_origin(origin, resumed=True),
            stamp=None if feed.clock.step is None else fit.timeline.index[stop - 1],
            n_steps=int(fit.lengths[origin]),
            running=filtered.running,
            probabilities=filtered.probabilities @ feed.weights(None),
        )
        yield unfitted.still_learning(unit, slice(stop - unit.n_steps, stop)) if unfitted else unit


class _Unfitted:
    """The data of a model from `with_data` that has ids which the fit never saw."""

    def __init__(self, feed: Feed, built: Built) -> None:
        self._feed, self._built, spec = feed, built, feed.fit.spec
        values, timeline, recipe = dict(built.values), built.timeline, built.recipe
        values |= at_every_step(list(spec.inputs.of_switching), values, timeline, recipe.summaries)
        self._covariates = {name: values[name] for name in spec.inputs.names}
        self._readings = [each.readings(values) for each in recipe.likelihoods]
        pairs = zip(self._readings, recipe.likelihoods, strict=True)
        self._histories = [history_of(x, timeline.positions, each.lags) for x, each in pairs]
        self._is_labelled = np.zeros(feed.fit.n_steps, bool)
        if (known := feed.fit.known_states).size:
            self._is_labelled = ~possible_states(known, spec.n_states)[:, : spec.n_running].all(1)

    def still_learning(self, unit: Unit, steps: slice) -> Unit:
        """The unit, with its new ids' effects as particles if only its readings inform them."""
        feed, labels = self._feed, self._own_new_ids(steps)
        if not labels or self._is_labelled[steps].any():
            return unit
        drawn = {
            f"{name.removesuffix('_new')}_drawn": np.array([x[name][row] for x in feed.model.draws])
            for name, rows in feed.fit.spec.unfitted_rows.items()
            if (row := rows[steps].max()) >= 0
        }
        subject, hidden = feed.new_subject(unit), dict.fromkeys(labels, np.nan)
        effects = {k: feed.model.effects[k].replaced(x, drawn) for k, x in subject.effects.items()}
        history = tuple(
            Step(
                tuple(x[t] for x in self._readings),
                tuple(x[t] for x in self._histories),
                {name: x[t] for name, x in self._covariates.items()} | hidden,
                int(feed.fit.group[t]),
            )
            for t in range(steps.start, steps.stop)
        )
        return unit._replace(
            covariates=unit.covariates | hidden,
            subject=subject._replace(effects=effects, steps=history),
            new_ids=tuple(labels.items()),
        )

    def _own_new_ids(self, steps: slice) -> dict[Hashable, Any]:
        """A sequence's new ids by column; none unless each is in all its rows, and in no other."""
        labels = {}
        for name, column in self._built.extended.items():
            codes, categories = self._built.values[name], column.categories
            code = np.fmax.reduce(own := codes[steps])
            if categories is None or not code >= len(categories) - len(self._built.new_ids[name]):
                continue
            if (
                np.count_nonzero(codes == code) != np.count_nonzero(own == code)
                or (own < code).any()
            ):
                return {}
            labels[name] = categories[int(code)]
        return labels
