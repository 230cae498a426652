"""The step's place among PyMC's other samplers: it opens each chain, and closes each draw.

PyMC runs samplers in the order of the model's variables, or of ``step=``. One that ran first would
meet a path from the prior, which the data may rule out. One that ran last would leave the step's
densities behind the stored draw. So the cycle keeps its order, but is entered after the step.
"""

import inspect
from typing import Any

from pymc.step_methods.compound import BlockedStep, CompoundStep, flatten_steps

from pymc_nshmm.spec.evaluate import Values


def take_place(step: BlockedStep) -> None:
    """Schedule the compound step, if any, that is setting up a chain of `step`."""
    outermost, frame = None, inspect.currentframe()
    while frame is not None:
        if frame.f_code is CompoundStep.setup_chain.__code__:
            outermost = frame.f_locals["self"]
        frame = frame.f_back
    # A subclass with a `step` of its own has chosen its schedule.
    if outermost is not None and type(outermost).step is CompoundStep.step:
        outermost.step = Cycle(flatten_steps(outermost), step)


class Cycle:
    """One draw of several samplers, with the statistics in the order that PyMC declared them."""

    def __init__(self, methods: list[BlockedStep], step: BlockedStep) -> None:
        # The variables may be shared between instances, and then the path's comes last.
        own = [method for method in methods if isinstance(method, type(step))]
        self.methods, self.closing = methods, max(own, key=lambda method: method.moves_path)
        first = methods.index(self.closing) + 1
        self.order = [*range(first, len(methods)), *range(first)]

    def __call__(self, point: Values) -> tuple[Values, list[dict[str, Any]]]:
        point, reports = self.closing.start(point), {}
        for k in self.order:
            point, reports[k] = self.methods[k].step(point)
        lp = reports[self.order[-1]][0]["lp"]
        stats = [each for k in sorted(reports) for each in reports[k]]
        for each in stats:
            # PyMC stores Hamiltonian samplers' `model_logp` under the name `lp` too.
            for name in each.keys() & {"model_logp", "lp"}:
                each[name] = lp
        return point, stats
