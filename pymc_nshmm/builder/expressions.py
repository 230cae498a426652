"""What a formula computes from columns, such as ``log(x + 1)``, as a tree of plain values."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

_NUMPY = (
    *("log", "log2", "log10", "log1p", "exp", "sqrt", "square", "power", "abs", "sign", "mod"),
    *("sin", "cos", "tan", "tanh", "arctan", "deg2rad", "radians"),
    *("floor", "ceil", "round", "minimum", "maximum", "clip", "where"),
)
FUNCTIONS: dict[str, Callable] = {name: getattr(np, name) for name in _NUMPY} | {
    "I": lambda x: x,
    "c": lambda *numbers: numbers,
}
OPERATORS: dict[str, Callable] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Whether each one divides by the sd, once it has subtracted the mean.
SCALINGS = {"center": False, "scale": True, "standardize": True}


class Expression(NamedTuple):
    """A column, a constant, or an operator or function applied to other expressions.

    Attributes
    ----------
    text : str
        As the user would write it.
    function : str
        "column" or "constant", which are in `value`; else an operator or the name of a function.
    arguments : tuple of Expression
    options : tuple
        The (name, constant) pairs of a function's keyword arguments.
    """

    text: str
    function: str
    arguments: tuple[Expression, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()
    value: Any = None

    def walk(self) -> Iterator[Expression]:
        """Yield this expression and all within it."""
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    @property
    def columns(self) -> list[Hashable]:
        """The names of the columns that it reads."""
        return list(dict.fromkeys(x.value for x in self.walk() if x.function == "column"))

    def evaluate(self, data: Mapping[Hashable, Any]) -> Any:
        """Its value, given each column as floats or as a pandas categorical."""
        if self.function == "column":
            return data[self.value]
        if self.function == "constant":
            return self.value
        function = OPERATORS.get(self.function) or FUNCTIONS.get(self.function)
        if function is None:
            raise ValueError(
                f"{self.function}() is not a function that formulas know in this place. Terms may "
                "be s(), cc(), cr(), bs(), poly(), cosinor() or C(), and within them you may use "
                f"{', '.join([*SCALINGS, *FUNCTIONS])}. Add anything else to data as a column."
            )
        arguments = [argument.evaluate(data) for argument in self.arguments]
        try:
            with np.errstate(all="ignore"):
                result = function(*arguments, **dict(self.options))
        except (TypeError, ArithmeticError) as error:
            raise ValueError(
                f"{self.text} cannot be computed: {error}. Check its arguments; labels can only "
                "be compared, as in I(sex == 'F')."
            ) from error
        # NumPy would add two comparisons by a logical or.
        return result.astype(float) if getattr(result, "dtype", None) == np.bool else result

    def fitted(self, data: Mapping[Hashable, Any]) -> Expression:
        """The same, with each mean and sd that it takes fixed at its value in these data."""
        arguments = tuple(argument.fitted(data) for argument in self.arguments)
        if self.function not in SCALINGS:
            return self._replace(arguments=arguments)
        if len(arguments) != 1 or self.options:
            raise ValueError(f"{self.function}() takes one argument, unlike {self.text}.")
        x = apply("-", arguments[0], constant(0.0)).evaluate(data)  # or refuses labels
        centred = apply("-", arguments[0], constant(float(np.nanmean(x))))
        spread = float(np.nanstd(x)) if SCALINGS[self.function] else 1.0
        return apply("/", centred, constant(spread or 1.0))._replace(text=self.text)


def column(name: Hashable) -> Expression:
    return Expression(str(name), "column", value=name)


def constant(value: Any, text: str | None = None) -> Expression:
    return Expression(text or repr(value), "constant", value=value)


def apply(function: str, *arguments: Expression, **options: Any) -> Expression:
    """An operator or a function, applied to other expressions."""
    texts = [x.text for x in arguments] + [f"{key}={value!r}" for key, value in options.items()]
    call = f"{function}({', '.join(texts)})"
    text = f" {function} ".join(texts) if function in OPERATORS else call
    return Expression(text, function, arguments, tuple(options.items()))
