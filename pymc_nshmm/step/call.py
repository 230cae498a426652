"""The `pm.sample` call that is running.

PyMC tells a step method neither the model when it asks for its competence, nor which initial
values the user chose, nor what will be stored. They are read from its frames.
"""

from typing import Any, Self

import numpy as np
import pymc as pm
from pymc.initial_point import convert_str_to_rv_dict
from pytensor.graph.basic import Variable

from pymc_nshmm.upstream.frames import arguments_of


class Call:
    """What the chains of one call need to know of it, in whichever process they run."""

    def __init__(self, arguments: dict[str, Any], model: pm.Model) -> None:
        self.rngs = arguments["rngs"]
        initvals = arguments["initvals"]
        self.shares_initvals = initvals is None or isinstance(initvals, dict)
        declared = {v: x for v, x in model.rvs_to_initial_values.items() if x is not None}
        self.initvals: list[dict[Variable, Any]] = [
            declared | convert_str_to_rv_dict(model, own or {})
            for own in ([initvals] * len(self.rngs) if self.shares_initvals else initvals)
        ]

    @classmethod
    def running(cls, model: pm.Model) -> Self | None:
        arguments = arguments_of("sample")
        return cls(arguments, model) if "rngs" in arguments else None

    @property
    def distinct_initvals(self) -> list[dict[Variable, Any]]:
        return self.initvals[:1] if self.shares_initvals else self.initvals

    def chain_of(self, rng: np.random.Generator) -> int:
        """A chain's generator is the one that PyMC spawned for it, or a child of that."""
        own, keys = _lineage(rng), map(_lineage, self.rngs)
        return next((k for k, key in enumerate(keys) if own[: len(key)] == key), 0)


def _lineage(rng: Any) -> tuple[int, ...]:
    return tuple(rng.bit_generator.seed_seq.spawn_key)
