"""A formula as a sum of terms."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from pymc_nshmm.builder.expressions import Expression, column


class Term(NamedTuple):
    """A product of expressions; of none for an intercept. With `by`, a random effect of that id."""

    parts: tuple[Expression, ...]
    by: Hashable = None


class Formula(NamedTuple):
    """The user's text, and its terms but for the overall intercept."""

    text: str
    terms: tuple[Term, ...]

    @property
    def variables(self) -> list[Hashable]:
        """The names of the columns that the terms are computed from."""
        return list(dict.fromkeys(c for term in self.terms for x in term.parts for c in x.columns))

    @property
    def ids(self) -> list[Hashable]:
        """The names of the columns that group random effects."""
        return list(dict.fromkeys(term.by for term in self.terms if term.by is not None))


def read_formula(given: list[Hashable], columns: Collection[Hashable]) -> Formula:
    """The sum of these entries, each the name of one of the data's `columns` or else a formula."""
    found: list[Term] = []
    for entry in given:
        if isinstance(entry, str) and entry not in columns:
            # Importing `formulae` adds a log handler, so that waits until there is a formula.
            from pymc_nshmm.builder.formula_parser import parse

            found += parse(entry, columns)
        else:
            found.append(Term((column(entry),)))
    return Formula(" + ".join(map(str, given)), tuple(dict.fromkeys(found)))
