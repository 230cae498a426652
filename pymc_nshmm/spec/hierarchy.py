"""The variables of a hierarchical Dirichlet process (HDP), by which a model infers its states.

In the weak limit, with L states at most:

    beta           ~ Dirichlet(gamma / L, ..., gamma / L)
    initial        ~ Dirichlet(alpha * beta)
    weights[j]     ~ Dirichlet(alpha * beta, without entry j)     (Johnson and Willsky 2013)
    transitions[j] ~ Dirichlet(alpha * beta + kappa at entry j)   (Fox et al. 2011)

Most entries of beta are tiny, so the path uses only some of the L states.

References
----------
Johnson and Willsky (2013). Bayesian nonparametric hidden semi-Markov models. Journal of Machine
Learning Research 14, 673-701.

Fox, Sudderth, Jordan and Willsky (2011). A sticky HDP-HMM with application to speaker
diarization. Annals of Applied Statistics 5, 1020-1056.
"""

from typing import NamedTuple

import pymc as pm
from pytensor.graph.basic import Variable

GAMMA, ALPHA, KAPPA, BETA = "hdp_gamma", "hdp_alpha", "hdp_kappa", "hdp_beta"


class Hierarchy(NamedTuple):
    """The prior of a chain's first state and its moves, as `build_model` declares it."""

    concentrations: list[Variable]  # gamma, alpha and, in a plain HMM, kappa; free or fixed
    beta: Variable  # (L,) the top-level weights
    initial: Variable  # (L,)
    rows: Variable  # (L, L) or (G, L, L): the weights or, in a plain HMM, the transitions
    variables: list[Variable]  # those of all these that are free, in the model's order

    @property
    def is_sticky(self) -> bool:
        """Whether the rows hold self-transitions."""
        return self.rows.name == "transitions"


def mark_top_level(beta: Variable) -> None:
    """Let `find_hierarchy` tell these top-level weights from any other variable of their name."""
    beta.tag.is_top_level = True


def find_hierarchy(model: pm.Model) -> Hierarchy | None:
    """The HDP of a model from ``build_model(n_states="auto")``; None for any other model."""
    named = model.named_vars
    if BETA not in named or not hasattr(named[BETA].tag, "is_top_level"):
        return None
    concentrations = [named[name] for name in (GAMMA, ALPHA, KAPPA) if name in named]
    beta, initial = named[BETA], named["initial"]
    rows = named["transitions" if KAPPA in named else "weights"]
    free = [v for v in model.free_RVs if v in [*concentrations, beta, initial, rows]]
    return Hierarchy(concentrations, beta, initial, rows, free)
