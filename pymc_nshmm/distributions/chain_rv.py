"""The random variable behind both chains."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph import Apply
from pytensor.tensor import TensorVariable

from pymc_nshmm.distributions.ops import ChainInputs, MarginalDensity, PathDensity, PriorPath
from pymc_nshmm.inference import ChainStructure

__all__ = ["ChainInputs", "ChainRV", "chain_inputs", "log_marginal"]


class ChainRV(SymbolicRandomVariable):
    extended_signature = "[rng],(a,n),(b,c,n,n),(d,n,p),(t),(s),(k),(u,n,m)->[rng],(t)"

    def __init__(self, *args: Any, structure: ChainStructure, **kwargs: Any) -> None:
        self.structure = structure
        self.n_states = len(structure.families)
        name = "MarkovChain" if structure.markov else "SemiMarkovChain"
        self._print_name = (name, rf"\operatorname{{{name}}}")
        if ChainInputs(*kwargs["inputs"][1:]).known_states.ndim == 2:
            self.extended_signature = self.extended_signature.replace("(k)", "(k,n)")
        super().__init__(*args, **kwargs | {"name": name})

    @classmethod
    def draw(
        cls, structure: ChainStructure, inputs: ChainInputs, rng: Any = None
    ) -> TensorVariable:
        """A (T,) path from the prior, which the kernels draw from one random seed."""
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        inner_rng, *inner = (variable.type() for variable in (rng, *inputs))
        next_rng, seed = pt.random.integers(0, 2**53, rng=inner_rng, return_next_rng=True)
        path = PriorPath(structure)(*inner, seed)
        return cls(inputs=[inner_rng, *inner], outputs=[next_rng, path], structure=structure)(
            rng, *inputs
        )

    def update(self, node: Apply) -> dict[Any, Any]:
        return {node.inputs[0]: node.outputs[0]}


def chain_inputs(path: TensorVariable) -> ChainInputs:
    return ChainInputs(*path.owner.inputs[1:])


def log_marginal(
    structure: ChainStructure, inputs: ChainInputs, log_emissions: Any
) -> TensorVariable:
    """The log-likelihood of a (T, N) table of log emissions, with the path summed out."""
    return MarginalDensity(structure)(*inputs, pt.cast(log_emissions, "float64"))[0]


@_logprob.register(ChainRV)
def _path_logp(op: ChainRV, values: list[Any], rng: Any, *inputs: Any, **_: Any) -> TensorVariable:
    """The log probability of a path, (..., T); -inf if it holds anything but states."""
    [path] = values
    if path.ndim > 1:
        return pt.vectorize(lambda one: _path_logp(op, [one], rng, *inputs), "(t)->()")(path)
    if "int" not in path.dtype:
        path = pt.switch(pt.eq(path, pt.round(path)), path, -1).astype("int64")
    return PathDensity(op.structure)(*inputs, path)[0]


@_support_point.register(ChainRV)
def _one_possible_path(op: ChainRV, rv: TensorVariable, rng: Any, *inputs: Any) -> TensorVariable:
    return PriorPath(op.structure)(*inputs, np.int64(0))
