"""Choose where PyMC's cycle of several samplers is entered.

PyMC runs samplers in the order of the model's variables, or of ``step=``, and tells none of them
about the others. A step finds its `CompoundStep` because that calls the step's ``setup_chain``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from pymc.step_methods.compound import BlockedStep, CompoundStep, flatten_steps

from pymc_nshmm.upstream.changes import missing
from pymc_nshmm.upstream.frames import running_calls

type Point = dict[str, np.ndarray]


def samplers_in_cycle() -> list[BlockedStep]:
    """From within a step's ``setup_chain``: all the chain's samplers, in PyMC's order.

    Empty if the step samples alone, or if a subclass of `CompoundStep` has its own schedule.
    """
    compound = _compound_being_set_up()
    return [] if compound is None else flatten_steps(compound)


def end_draws_with(closing: BlockedStep, start: Callable[[Point], Point]) -> None:
    """From within a step's ``setup_chain``: keep the cycle's order, but enter it after `closing`.

    Each draw first passes the point through `start`. `closing` is one of `samplers_in_cycle()`,
    and reports the statistic ``lp``, which then stands for the other samplers' too.
    """
    if (compound := _compound_being_set_up()) is not None:
        compound.step = _Cycle(flatten_steps(compound), closing, start)


def _compound_being_set_up() -> CompoundStep | None:
    """The outermost, since they can be nested."""
    for method in ("setup_chain", "step"):
        if not hasattr(CompoundStep, method):
            raise missing(f"the method `CompoundStep.{method}`", "pymc")
    compounds = [call.first for call in running_calls(CompoundStep.setup_chain)]
    if compounds and type(compounds[-1]).step is CompoundStep.step:
        return compounds[-1]
    return None


class _Cycle:
    """One draw of several samplers, with the statistics in the order that PyMC declared them."""

    def __init__(
        self, methods: list[BlockedStep], closing: BlockedStep, start: Callable[[Point], Point]
    ) -> None:
        self.methods, self.start = methods, start
        first = methods.index(closing) + 1
        self.order = [*range(first, len(methods)), *range(first)]

    def __call__(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        point, reports = self.start(point), {}
        for k in self.order:
            point, reports[k] = self.methods[k].step(point)
        lp = reports[self.order[-1]][0]["lp"]
        stats = [each for k in sorted(reports) for each in reports[k]]
        for each in stats:
            # PyMC stores Hamiltonian samplers' `model_logp` under the name `lp` too.
            for name in each.keys() & {"model_logp", "lp"}:
                each[name] = lp
        return point, stats
