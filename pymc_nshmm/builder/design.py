"""A formula fitted to data: its fixed effects, its smooths and its random effects."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.expressions import Expression
from pymc_nshmm.builder.features import Data, Features, Locate, Part, as_data, is_smooth
from pymc_nshmm.builder.formula import Formula
from pymc_nshmm.builder.splines import Spline
from pymc_nshmm.spec.columns import Column


@dataclass(frozen=True, eq=False)
class Block:
    """Features whose coefficients are declared together.

    Attributes
    ----------
    features : Features
    gram : ndarray
        What the fitted data say of the coefficients, per unit of a row's precision: X'X, (K, K),
        or for random effects its diagonal within each id, (ids, K).
    by : Column or None
        The fitted ids, for random effects.
    """

    features: Features
    gram: np.ndarray
    by: Column | None = None

    @classmethod
    def of(cls, features: Features, x: np.ndarray, by: Column | None, codes: Any) -> Block:
        """Measure the (R, K) features `x`, within the ids `by` whose (R,) `codes` are given."""
        x = np.nan_to_num(x)
        if by is None:
            return cls(features, x.T @ x)
        sums = pd.DataFrame(x**2).groupby(codes).sum()
        ids = np.arange(len(pd.Index(by.categories)))
        return cls(features, sums.reindex(ids, fill_value=0).to_numpy(), by)

    @property
    def pooled(self) -> bool:
        """Whether the coefficients have a learnt sd, as those of ids and splines do."""
        return self.by is not None or is_smooth(self.features.terms[0])


@dataclass(frozen=True, eq=False)
class Design:
    """All that turns rows of covariates into features. New data change none of it.

    Attributes
    ----------
    formula : Formula
    columns : tuple of Column
        Those that the features are computed from.
    blocks : tuple of Block
        Of those that there are: the fixed effects, the smooths, and each id's random effects.
    n_rows : int
        The number of fitted rows.
    """

    formula: Formula
    columns: tuple[Column, ...]
    blocks: tuple[Block, ...]
    n_rows: int

    @classmethod
    def fit(
        cls,
        formula: Formula,
        columns: Mapping[Hashable, Column],
        values: Mapping[Hashable, np.ndarray],
        clock: Sequence[str],
        locate: Locate,
    ) -> Design:
        """Fix the levels, knots and centring on encoded columns, which may hold NaN."""
        data = as_data([columns[name] for name in [*formula.variables, *formula.ids]], values)
        blocks = []
        for by in [None, *formula.ids]:
            calls = [term.parts for term in formula.terms if term.by == by]
            has_intercept = by is None or () in calls
            terms = _coded(_fitted(calls, data, clock, locate), has_intercept)
            fixed = [term for term in terms if not is_smooth(term)]
            smooth = [term for term in terms if is_smooth(term)]
            for chosen in filter(None, [fixed, smooth] if by is None else [terms]):
                features = Features.fit(chosen, data, has_intercept, locate)
                ids = (None, None) if by is None else (columns[by], values[by])
                blocks.append(Block.of(features, features.evaluate(data, locate), *ids))
        used = tuple(columns[name] for name in formula.variables)
        return cls(formula, used, tuple(blocks), len(next(iter(data.values()))))

    @property
    def names(self) -> list[Hashable]:
        """The names of all the columns that it reads, ids included."""
        return list(dict.fromkeys([*self.formula.variables, *self.formula.ids]))

    @property
    def parts(self) -> list[Part]:
        """Every part of every term."""
        return [part for block in self.blocks for term in block.features.terms for part in term]

    def rows(
        self, values: Mapping[Hashable, np.ndarray], locate: Locate
    ) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """For each block, (R, K) features; and for random effects (R,) codes, -1 for no id."""
        data = {name: values[name] for name in self.names} | dict(as_data(self.columns, values))
        codes = {k: np.nan_to_num(values[k], nan=-1).astype(np.int64) for k in self.formula.ids}
        return [
            (block.features.evaluate(data, locate), codes[block.by.name] if block.by else None)
            for block in self.blocks
        ]


def _fitted(
    calls: list[tuple[Expression, ...]], data: Data, clock: Sequence[str], locate: Locate
) -> Iterator[tuple[Part, ...]]:
    """Yield each term's parts. A spline's straight line is not penalised, so is a term apart."""
    for call in calls:
        term = tuple(Part.fit(part, data, clock, locate) for part in call)
        splines = [(k, p.basis) for k, p in enumerate(term) if isinstance(p.basis, Spline)]
        if len(splines) > 1:
            raise ValueError(
                f"{':'.join(part.name for part in term)} multiplies two splines. Add them with +, "
                "or multiply one by a number or a factor."
            )
        for k, spline in splines:
            if not spline.cyclic:
                line = Part.fit(call[k].arguments[0], data, clock, locate)
                yield (*term[:k], line, *term[k + 1 :])
        yield term


def _coded(terms: Iterator[tuple[Part, ...]], has_intercept: bool) -> list[tuple[Part, ...]]:
    """Each term once, with a part reduced wherever the term without it is there too, as in R."""
    distinct: dict[frozenset, tuple[Part, ...]] = {}
    for term in terms:
        distinct.setdefault(frozenset(map(_key, term)), term)
    present = {*distinct, frozenset()} if has_intercept else set(distinct)

    def coded(part: Part, key: frozenset) -> Part:
        # `Features` centres a number that stands alone.
        is_alone = len(key) == 1 and part.levels is None
        return replace(part, reduced=key - {_key(part)} in present and not is_alone)

    return [tuple(coded(part, key) for part in term) for key, term in distinct.items()]


def _key(part: Part) -> tuple[str, bool]:
    """Tells x from C(x), which has the same name."""
    return part.name, part.levels is None
