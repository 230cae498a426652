"""What covariates add to a likelihood's mean, log rate or logits."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_nshmm.builder.design import Design
from pymc_nshmm.builder.predictor import Predictor, plain_name

if TYPE_CHECKING:
    from pymc_nshmm.builder.dynamics import Dynamics
    from pymc_nshmm.builder.emissions import Likelihood


@dataclass(frozen=True, eq=False)
class Covariates:
    """The predictors of one likelihood.

    Attributes
    ----------
    predictors : tuple of Predictor
    channels : ndarray or None
        Where channels that share a covariance differ in their formulas, (predictors, C) marks the
        one that each predictor shifts. None if one predictor shifts the whole reading.
    """

    predictors: tuple[Predictor, ...]
    channels: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        designs: Mapping[Hashable, Design],
        shared: bool,
        dynamics: Dynamics,
    ) -> Covariates | None:
        """From each channel's design, if it has one. `shared`: one was given for all channels."""
        family, scales = likelihood.family, likelihood.scales
        own = [designs.get(column.name) for column in likelihood.columns]
        if not any(own):
            return None
        # A unit that runs to an end must be foreseen in states that it has yet to reach, of which
        # separate effects for each state would say nothing. But if units that wear apart had only
        # baselines, the states would come to tell kinds of units, and not stages of wear.
        common, n_states = dynamics.n_ends > 0, len(dynamics.states) - dynamics.n_ends
        in_order = common and not np.tril(dynamics.allowed).any()
        stages = tuple(map(str, dynamics.states[1:n_states])) if in_order else ()
        unit = np.asarray(scales.spread if family.real_valued else 1.0)
        # A row informs only its own state. On a log or logit scale it says little.
        precision = np.asarray(scales.noise**-2 if family.real_valued else 0.5) / n_states
        kind = family.name.split()[0]
        is_gaussian = kind in ("normal", "multivariate_normal") and "component" not in family.coords

        def predictor(name: str, design: Design, axes: tuple[str, ...], part: Any) -> Predictor:
            return Predictor(
                name,
                design,
                axes=("state", *axes),
                term_dim="covariate" if shared else f"{name}_term",
                unit=np.asarray(unit[part]),
                precision=np.asarray(np.asarray(precision)[part]),
                conjugate=family.real_valued,
                common=common,
                centred=is_gaussian,
                stages=stages,
            )

        if own[0] is not None and all(design is own[0] for design in own):
            return cls(
                (predictor(likelihood.name, own[0], likelihood.own_dims(family.shift_axes), ()),)
            )
        names = [plain_name(column.name) for column in likelihood.columns]
        each = {k: predictor(names[k], design, (), k) for k, design in enumerate(own) if design}
        return cls(tuple(each.values()), np.eye(len(own))[list(each)])

    @property
    def names(self) -> list[Hashable]:
        """The names of the columns that they read."""
        return list(dict.fromkeys(name for p in self.predictors for name in p.design.names))

    def combined(self, shifts: Sequence[Any]) -> Any:
        """The shift of whole readings, from each predictor's; for arrays and tensors alike."""
        if self.channels is None:
            return shifts[0]
        first, *others = (x[..., None] * row for x, row in zip(shifts, self.channels, strict=True))
        return sum(others, start=first)
