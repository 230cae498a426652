"""The prior of the units' baselines and paces."""

import pymc as pm
from pytensor.tensor.random.basic import NormalRV


class UnitEffectsRV(NormalRV):
    pass


class UnitEffects(pm.Normal):
    """A (units, ...) normal whose rows are each added to one unit's means or log odds of leaving.

    The class tells the sampler to draw the units one by one, and not in one dense block.
    """

    rv_op = UnitEffectsRV()
