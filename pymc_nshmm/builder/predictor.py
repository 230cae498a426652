"""A linear predictor: the priors of a design's coefficients, and their sum over its terms."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_nshmm.builder.design import Block, Design
from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.distributions.masked import Whitened, register_masked
from pymc_nshmm.distributions.unit_effects import UnitEffects
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.timeline import storable

type Rows = Sequence[tuple[np.ndarray, np.ndarray | None]]  # from `Design.rows`

_OF_STATES = ("state", "next_state")
# Dims that a column of ids must not take as its own.
_TAKEN = {
    *("chain", "draw", "time", "sequence", "state", "next_state", "group", "channel", "lag", "z"),
    *("term", "covariate", "component", "slope", "smooth", "mean", "rate", "shape"),
}


@dataclass(frozen=True, eq=False)
class Predictor:
    """A design with coefficients for each state, move, channel or category.

    Attributes
    ----------
    name : str
        The start of its variables' names.
    design : Design
    axes : tuple of str
        The dims that each term has a coefficient along.
    term_dim : str
        That of the fixed effects.
    unit : ndarray
        The size of a large shift: one number, or one for each entry of the last of `axes`.
    precision : ndarray
        A rough guess at what one row says about a shift, in the same shape. It only shapes the
        sampler's coordinates, and leaves the posterior as it is.
    mask : ndarray or None
        Over `axes`, where coefficients are free; the others are zero.
    conjugate : bool
        Whether slopes alone would have a conjugate update, which takes no transform.
    slope_scale : float
        The prior sd, in units, of the shift that one sd of a feature gives.
    common : bool
        Whether an id's random effects are the same in every state and for every move.
    centred : bool
        Whether a common random intercept has an exact update, and so is sampled as it is.
    stages : tuple of str
        The names of the states after the first, if a common random intercept takes a step of a
        random walk on entering each. Those steps are further terms, with sds of their own.
    """

    name: str
    design: Design
    axes: tuple[str, ...]
    term_dim: str
    unit: np.ndarray
    precision: np.ndarray
    mask: np.ndarray | None = None
    conjugate: bool = False
    slope_scale: float = 1.0
    common: bool = False
    centred: bool = False
    stages: tuple[str, ...] = ()

    def declare(self, priors: Priors, new_ids: Mapping[Hashable, pd.Index]) -> list[Variable]:
        """Add the parameters to the model on the context, and return its `coefficients`."""
        for block in self.design.blocks:
            if not block.pooled:
                self._declare_slopes(block, priors)
                continue
            self._declare_pooled(block, priors)
            if block.by is not None and block.by.name in new_ids:
                self._declare_new(block, new_ids[block.by.name])
        return self.coefficients(pm.modelcontext(None))

    def coefficients(self, model: pm.Model) -> list[Variable]:
        """For each block, (*axes, K); or (ids, *axes, K), with the fitted ids before any others.

        Common effects that take no steps have length 1 along the axes of states.
        """
        return [self._by_state(block, self._stored(block, model)) for block in self.design.blocks]

    def stored(self, model: pm.Model) -> dict[str, Variable]:
        """By name, each block's variable, followed by the effects of any new ids."""
        return {self._variable(block): self._stored(block, model) for block in self.design.blocks}

    def _stored(self, block: Block, model: pm.Model) -> Variable:
        """A block's variable, followed by the effects of any new ids."""
        name = self._variable(block)
        if block.by is None or f"{name}_new" not in model.named_vars:
            return model[name]
        return pt.concatenate([model[name], model[f"{name}_new"] * self._sd(block, model)])

    def _by_state(self, block: Block, effects: Any) -> Any:
        """An array or tensor of a block's effects, one to a row, with the axes of states put in."""
        effects = effects[(slice(None), *[None] * (len(self.axes) - len(self._axes(block))))]
        if not self._walks(block):
            return effects
        taken = np.expand_dims(np.tri(1 + len(self.stages)), tuple(range(1, len(self.axes))))
        return (effects * taken).sum(-1, keepdims=True)

    def by_draw(self, model: pm.Model, draws: Sequence[Values]) -> list[np.ndarray]:
        """The `coefficients` with the draws as the first of their axes, and a last row for no id.

        That row is zero, unless the draws hold the entries that `population_shapes` names.
        """
        blocks = self.design.blocks
        sds = [self._sd(block, model) for block in blocks if block.by is not None]
        function = compile_values([*self.coefficients(model), *sds], model.free_RVs, jit=False)
        arrays = [np.array(x) for x in zip(*map(function, draws), strict=True)]
        found, sds_by_draw = [], iter(arrays[len(blocks) :])
        for block, array in zip(blocks, arrays, strict=False):
            if block.by is None:
                found.append(array)
                continue
            key, sd = f"{self._variable(block)}_drawn", next(sds_by_draw)
            drawn = np.array([values.get(key, np.zeros(sd.shape[1:])) for values in draws]) * sd
            drawn = self._by_state(block, drawn)
            found.append(np.concatenate([array.swapaxes(0, 1), drawn[None]]))
        return found

    def populations(
        self, model: pm.Model, draws: Sequence[Values]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each block of ids, what each of an id's Q effects adds, and their (Q, D) sds.

        The first is (Q, ...), in the shape of one id's `coefficients`.
        """
        for block in (block for block in self.design.blocks if block.by is not None):
            function = compile_values([self._sd(block, model)], model.free_RVs, jit=False)
            sds = np.array([function(values)[0] for values in draws])
            each = np.eye(sds[0].size).reshape(-1, *sds.shape[1:])
            yield self._by_state(block, each), sds.reshape(len(sds), -1).T

    def population_shapes(self, model: pm.Model) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Yield the name and shape of each array of one id's standardised effects."""
        for block in self.design.blocks:
            if block.by is not None:
                dims = self._dims(block)[1:]
                yield f"{self._variable(block)}_drawn", tuple(len(model.coords[d]) for d in dims)

    def unfitted_rows(
        self, values: Mapping[Hashable, np.ndarray], new_ids: Collection[Hashable]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name of each variable for new ids, and (T,) each step's row in it or -1."""
        for block in self.design.blocks:
            if block.by is not None and block.by.name in new_ids:
                rows = np.fmax(values[block.by.name] - len(block.gram), -1).astype(np.int64)
                yield f"{self._variable(block)}_new", rows

    def _declare_slopes(self, block: Block, priors: Priors) -> None:
        """Fixed effects, in the units of their covariates."""
        pm.modelcontext(None).add_coord(self.term_dim, block.features.names)
        sigma, whitened = self.slope_scale * self.unit[..., None] / self._spread(block), None
        pooled = [other for other in self.design.blocks if other.pooled]
        if not (self.conjugate and all(map(self._is_centred, pooled))):
            from_prior = np.eye(len(block.gram)) / sigma[..., None] ** 2
            # Over rows, so that a sampler's first jitter moves each shift by about one unit.
            from_data = block.gram / self.unit[..., None, None] ** 2
            whitened = Whitened(np.linalg.cholesky((from_data + from_prior) / self.design.n_rows))
        dims = self._dims(block)
        options = {"mask": self._mask(dims), "unbounded": whitened}
        priors.declare(self._variable(block), dims, pm.Normal, mu=0.0, sigma=sigma, **options)

    def _declare_pooled(self, block: Block, priors: Priors) -> None:
        """Normal(0, sd) coefficients, sampled in units of their rough posterior sd given `sd`.

        That is the non-centred form where the data say little and the centred form where they say
        much, so neither funnel arises (Papaspiliopoulos, Roberts and Sköld 2007).
        """
        model, name, features = pm.modelcontext(None), self._variable(block), block.features
        dims, (owners, labels) = self._dims(block), self._sd_owners(block)
        names = list(labels) if self._walks(block) else features.names
        sd_dim = f"{self.name}_spline" if block.by is None else f"{name}_term"
        sd_dims = (*self._axes(block), sd_dim)
        model.add_coords({sd_dim: list(labels), dims[-1]: names})
        if block.by is None:
            gram = np.diag(block.gram)
        else:
            model.add_coord(dims[0], storable(block.by.categories))
            gram = np.expand_dims(block.gram, tuple(range(1, len(dims) - 1)))
        information = self.precision[..., None] * gram
        if self._axes(block) != self.axes:  # all the states' rows inform it
            information = information * len(model.coords["state"])

        # The root of the summed variances of the features that share each sd.
        sizes = np.sqrt(np.bincount(owners, np.resize(self._spread(block), len(owners)) ** 2))
        # The density vanishes at zero, where the sampler would stall (Chung et al. 2013).
        rate = 2 * sizes / self.unit[..., None]
        priors.declare(
            f"{name}_sd", sd_dims, pm.Gamma, mask=self._mask(sd_dims), alpha=2.0, beta=rate
        )
        sd = self._sd(block, model)
        if self._is_centred(block):
            UnitEffects(name, 0.0, sd, dims=dims, shape=self._shape(dims))
            return
        width = pt.sqrt(1 + information * sd**2)
        raw = pm.Normal.dist(0.0, width, shape=self._shape(dims))
        raw = register_masked(f"{name}_raw", raw, dims, self._mask(dims))
        pm.Deterministic(name, raw * (sd / width), dims=dims)

    def _declare_new(self, block: Block, ids: pd.Index) -> None:
        """The standardised effects of ids that the fit never saw."""
        fitted, *others = self._dims(block)
        dims = (f"new_{fitted}", *others)
        pm.modelcontext(None).add_coord(dims[0], storable(ids))
        dist = pm.Normal.dist(shape=self._shape(dims))
        register_masked(f"{self._variable(block)}_new", dist, dims, self._mask(dims))

    def _sd(self, block: Block, model: pm.Model) -> Variable:
        """(*axes, K) the sd of each of a pooled block's coefficients."""
        sd, (owners, labels) = model[f"{self._variable(block)}_sd"], self._sd_owners(block)
        return sd if len(labels) == len(owners) else sd[..., owners]

    def _spread(self, block: Block) -> np.ndarray:
        """(K,) the features' sds. For moves, a rare level's is not taken to be small."""
        features = block.features
        least = np.where(features.indicators, 0.5, 0) if self.mask is not None else 0
        return np.maximum(features.spread, least)

    def _variable(self, block: Block) -> str:
        """The name of a block's coefficients."""
        if block.by is not None:
            return f"{self.name}_{_id_dim(block.by.name)}"
        return f"{self.name}_smooth" if block.pooled else f"{self.name}_slope"

    def _axes(self, block: Block) -> tuple[str, ...]:
        """Those of `axes` along which a block's coefficients differ."""
        is_common = self.common and block.by is not None
        return tuple(axis for axis in self.axes if not (is_common and axis in _OF_STATES))

    def _is_centred(self, block: Block) -> bool:
        return self.centred and self.common and block.features.terms == ((),)

    def _walks(self, block: Block) -> bool:
        return bool(self.stages) and block.features.terms == ((),)

    def _sd_owners(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """(K,) which sd each feature has, and the sds' names. A spline's features share one."""
        names = block.features.sd_names + [
            f"step to {x}" for x in self.stages if self._walks(block)
        ]
        return pd.factorize(np.array(names, object))

    def _dims(self, block: Block) -> tuple[str, ...]:
        if block.by is not None:
            last = "term" if block.features.sd_names == block.features.names else "basis"
            return (_id_dim(block.by.name), *self._axes(block), f"{self._variable(block)}_{last}")
        return (*self.axes, f"{self.name}_basis" if block.pooled else self.term_dim)

    def _shape(self, dims: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(len(pm.modelcontext(None).coords[dim]) for dim in dims)

    def _mask(self, dims: tuple[str, ...]) -> np.ndarray | None:
        """The mask in the shape of a variable with these dims."""
        if self.mask is None or "next_state" not in dims:
            return None
        return np.broadcast_to(self.mask[..., None], self._shape(dims)).copy()


def select(rows: Rows, steps: np.ndarray) -> Rows:
    """Those of the rows that a mask marks."""
    return [(x[steps], None if ids is None else ids[steps]) for x, ids in rows]


def total_shift(coefficients: Sequence[Any], rows: Rows, states: Any = None) -> Any:
    """Sum each block's coefficients times its features, for arrays and tensors alike.

    The result is (R, *axes); or, given the (R,) `states` of the rows, it lacks the first of `axes`.
    """
    total = None
    for each, (x, ids) in zip(coefficients, rows, strict=True):
        is_common = states is not None and ids is not None and each.type.broadcastable[1]
        index = tuple(k for k in (ids, 0 if is_common else states) if k is not None)
        if index and x.shape[1] == 1 and (x == 1).all():
            term = each[index][..., 0]  # an intercept only picks, which exact updates can see
        elif index:
            chosen = each[index]
            term = (chosen * np.expand_dims(x, tuple(range(1, chosen.ndim - 1)))).sum(-1)
        else:
            term = (each @ x.T).transpose(each.ndim - 1, *range(each.ndim - 1))
        total = term if total is None else total + term
    return total


def _id_dim(name: Hashable) -> str:
    """The dim of a column of ids: its name, unless netCDF or another dim rules that out."""
    dim = plain_name(name)
    return f"{dim}_id" if dim in _TAKEN else dim


def plain_name(name: Hashable) -> str:
    """A column's name without what netCDF and PyMC reserve."""
    return str(name).replace("/", "_").replace("::", "_").strip("_ ") or "y"
