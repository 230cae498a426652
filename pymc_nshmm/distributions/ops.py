"""PyTensor Ops over the kernels. Each has one implementation, which numba also compiles."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, FunctionGraph, Op, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable
from pytensor.tensor.rewriting.basic import register_specialize

from pymc_nshmm.inference import ChainStructure, densities, source_key


class ChainInputs(NamedTuple):
    """A chain's symbolic arguments. A leading G axis of length 1 is shared by all groups."""

    initial: TensorVariable  # (G, N)
    weights: TensorVariable  # (G, A, N, N), by the age at which a stay ends
    durations: TensorVariable  # (G, N, P), the parameters of each state's family
    group: TensorVariable  # (T,)
    lengths: TensorVariable  # (S,)
    known_states: TensorVariable  # (T,), a (T, N) mask, or empty
    log_odds: TensorVariable  # (T, N, N or 1), or empty


class ChainOp(Op):
    """An Op on a chain's inputs, and on one more."""

    __props__: tuple[str, ...] = ("structure",)

    def __init__(self, structure: ChainStructure) -> None:
        self.structure = structure

    def implementation(self) -> Callable[..., Any]:
        """A function from the inputs' values to the outputs', for Python and numba alike."""
        raise NotImplementedError

    def output_types(self, inputs: Sequence[TensorVariable]) -> list[TensorVariable]:
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor_variable(value) for value in inputs]
        return Apply(self, tensors, self.output_types(tensors))

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        results = self.implementation()(*inputs)
        if len(outputs) == 1:
            results = [results]
        for storage, result in zip(outputs, results, strict=True):
            storage[0] = result


@register_funcify_and_cache_key(ChainOp)
def _numba_form(op: ChainOp, **_: Any) -> tuple[Callable[..., Any], str]:
    properties = [getattr(op, name) for name in op.__props__]
    kernels = source_key("switching")  # it imports the other passes
    identity = f"{kernels}{type(op)}{properties}".encode()
    identity += Path(__file__).read_bytes() + Path(densities.__file__).read_bytes()
    return numba_njit(op.implementation()), sha256(identity).hexdigest()


def _disconnected(count: int) -> list[TensorVariable]:
    return [DisconnectedType()() for _ in range(count)]


class Density(ChainOp):
    """A log density, followed by its gradient in each float input: they share most of the work."""

    __props__ = ("structure", "differentiate")

    def __init__(self, structure: ChainStructure, differentiate: bool = True) -> None:
        super().__init__(structure)
        self.differentiate = differentiate

    @staticmethod
    def _floats(inputs: Sequence[TensorVariable]) -> list[int]:
        return [k for k, variable in enumerate(inputs) if variable.dtype == "float64"]

    def output_types(self, inputs: Sequence[TensorVariable]) -> list[TensorVariable]:
        return [pt.dscalar(), *(inputs[k].type() for k in self._floats(inputs))]

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [(), *(shapes[k] for k in self._floats(node.inputs))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[variable.dtype == "float64"] * len(node.outputs) for variable in node.inputs]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        """The gradient in each float input is that output times the log density's cotangent."""
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            raise NotImplementedError("A chain's log density has no second derivative.")
        if not self.differentiate:
            outputs = type(self)(self.structure)(*inputs)
        gradients = _disconnected(len(inputs))
        for k, gradient in zip(self._floats(inputs), outputs[1:], strict=True):
            gradients[k] = cotangents[0] * gradient
        return gradients


@register_specialize
@node_rewriter([Density])
def skip_unused_gradient(fgraph: FunctionGraph, node: Apply) -> dict[Any, Any] | None:
    if not node.op.differentiate or any(fgraph.clients[output] for output in node.outputs[1:]):
        return None
    return {node.outputs[0]: type(node.op)(node.op.structure, False)(*node.inputs)[0]}


class PathDensity(Density):
    """The log probability of a path."""

    def implementation(self) -> Callable[..., Any]:
        structure, differentiate = self.structure.arguments(), self.differentiate
        switching = self.structure.has_log_odds
        density = densities.switching_path_density if switching else densities.path_density

        def path_density(*inputs: np.ndarray) -> Any:
            return density(inputs, structure, differentiate)

        return path_density


class MarginalDensity(Density):
    """The log-likelihood of a table of log emissions, with the path summed out."""

    def implementation(self) -> Callable[..., Any]:
        structure, differentiate = self.structure.arguments(), self.differentiate
        switching = self.structure.has_log_odds
        density = densities.switching_marginal_density if switching else densities.marginal_density

        def marginal_density(*inputs: np.ndarray) -> Any:
            return density(inputs, structure, differentiate)

        return marginal_density


class PriorPath(ChainOp):
    """The path that a seed picks from the prior."""

    def output_types(self, inputs: Sequence[TensorVariable]) -> list[TensorVariable]:
        return [pt.tensor(dtype="int64", shape=inputs[3].type.shape)]

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[3]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def implementation(self) -> Callable[..., Any]:
        structure = self.structure.arguments()
        draw = (
            densities.switching_prior_path if self.structure.has_log_odds else densities.prior_path
        )

        def prior_path(*inputs: np.ndarray) -> Any:
            return draw(inputs, structure)

        return prior_path


class StaySummary(ChainOp):
    """(G, N, A + 1): the log probability of each age that `weights` tells apart, the log mean."""

    def output_types(self, inputs: Sequence[TensorVariable]) -> list[TensorVariable]:
        return [pt.dtensor3()]

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [(*shapes[2][:2], shapes[1][1] + 1)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k == 2] for k in range(len(node.inputs))]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        gradient = StaySummaryGradient(self.structure)(*inputs, cotangents[0])
        return [*_disconnected(2), gradient, *_disconnected(4)]

    def implementation(self) -> Callable[..., Any]:
        structure = self.structure.arguments()

        def stay_summary(*inputs: np.ndarray) -> Any:
            return densities.stay_summary(inputs, structure)

        return stay_summary


class StaySummaryGradient(ChainOp):
    def output_types(self, inputs: Sequence[TensorVariable]) -> list[TensorVariable]:
        return [inputs[2].type()]

    def implementation(self) -> Callable[..., Any]:
        structure = self.structure.arguments()

        def stay_summary_gradient(*inputs: np.ndarray) -> Any:
            return densities.stay_summary_gradient(inputs, structure)

        return stay_summary_gradient
