"""What every exact update shares: its interface, the uses of a variable, and its prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from pytensor.graph.basic import Variable

from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.densities import with_observed_values
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.selection import Source
from pymc_nshmm.step.state import GibbsState


class Use(NamedTuple):
    """One way in which a variable's entries enter the joint density."""

    term: Any  # the `ChainTerm`, or a likelihood of a recognised family
    role: str  # what the entries are to that term, such as "weights" or "variance"
    source: Source  # where they lie in ``term.pools[role]``, and to what power


class Update(ABC):
    """A draw of some variables that leaves their conditional distribution invariant.

    Attributes
    ----------
    variables : list of Variable
    n_proposals : int
        How many proposals each `redraw` makes that could be rejected.
    """

    variables: list[Variable]
    n_proposals = 0

    @abstractmethod
    def redraw(self, values: Values, state: GibbsState, random: Randomness, overrelax: bool) -> int:
        """Put new arrays for `variables` into `values`; return the number of proposals accepted.

        `values` has the newest parameters, and `state` the path and its counts.
        """

    @abstractmethod
    def log_density(self, values: Values) -> tuple[float, float]:
        """The prior's log density, and the log Jacobian that makes it free of units."""


def hyperparameters(
    variable: Variable, spec: ModelSpec, example: Values, convert: Callable[..., Any]
) -> Callable[[Values], Any]:
    """`convert` of the parameters of a variable's prior, computed once if they are fixed."""
    parameters = with_observed_values(variable.owner.op.dist_params(variable.owner), spec.model)
    function = compile_values(parameters, spec.model.free_RVs, jit=False)
    if value_parents(parameters):
        return lambda values: convert(*function(values))
    fixed = convert(*function(example))
    return lambda values: fixed
