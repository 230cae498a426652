"""Parses a formula into terms, with the parser and the algebra of terms of `formulae`."""

import re
from collections.abc import Collection, Hashable, Iterator
from itertools import product
from typing import Any

import numpy as np
from formulae import expr, terms
from formulae.parser import ParseError, Parser
from formulae.resolver import Resolver, ResolverError
from formulae.scanner import ScanError, Scanner

from pymc_nshmm.builder.expressions import Expression, apply, column, constant
from pymc_nshmm.builder.formula import Term
from pymc_nshmm.builder.splines import SPLINES

# Other spellings from R, and what `formulae` calls them. Quoted text is left alone.
_SPELLINGS = {"^": "**", "||": "|", "[": "c(", "]": ")"}
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
_RESPELT = re.compile(rf"{_QUOTED}|\|\||[\^\[\]]|(?P<float>(?<![\w.])[\d.]*\d[eE][-+]?\d+)")


def parse(text: str, columns: Collection[Hashable]) -> Iterator[Term]:
    """Yield the terms of one formula."""
    resolver = _Resolver(_syntax_tree(text), columns)
    try:
        model = resolver.resolve()
    except (ResolverError, TypeError, AttributeError) as error:
        raise ValueError(
            "its terms cannot be combined in that way. Join them with +, : or *, put arithmetic "
            "inside I(), and put each random effect in parentheses, as in x + (1 | ID)."
        ) from error
    model = model if isinstance(model, terms.Model) else terms.Model(model)
    if terms.Intercept() not in model.common_terms:
        raise ValueError(
            "the intercept cannot be dropped, since it is each state's own parameter. Leave out "
            "the 0 or -1, and fix that parameter with priors= if it is known."
        )
    for term in model.common_terms:
        if isinstance(term, terms.Term):
            yield from _expanded(Term(resolver.parts(term)))
    for term in model.group_terms:
        yield from _expanded(Term(resolver.parts(term.expr), _id(resolver.parts(term.factor))))


def _syntax_tree(text: str) -> Any:
    """Parse all of a formula, with its implicit intercept."""
    text = _RESPELT.sub(_respelt, text).strip().removeprefix("~")
    # The scanner would look for the closing one for ever.
    if text.count("`") % 2:
        raise ValueError("a backquote is not closed.")
    remedy = "Write it like 'x + s(hour) + (1 | ID)', with an unusual name in `backquotes`."
    try:
        tokens = Scanner(text).scan()
        parser = Parser(tokens)
        tree = parser.parse()
    except (ScanError, ParseError) as error:
        cause = str(error).replace("Don't know how to parse ''", "It ends too soon").rstrip(".")
        raise ValueError(f"it is neither a column nor a formula. {cause}. {remedy}") from error
    if any(token.kind == "TILDE" for token in tokens):
        raise ValueError("it takes no response. Give only what follows the ~.")
    if not parser.at_end():
        cause = f"{parser.peek().lexeme!r} is out of place"
        raise ValueError(f"it is neither a column nor a formula: {cause}. {remedy}")
    if isinstance(tree, expr.Binary) and tree.operator.kind == "PIPE":
        raise ValueError("a random effect needs parentheses, as in x + (1 | ID).")
    return tree


def _respelt(found: re.Match) -> str:
    """What the scanner takes for a piece of text. It knows no exponents either."""
    if found["float"]:
        return np.format_float_positional(float(found[0]), trim="0")
    return _SPELLINGS.get(found[0], found[0])


class _Resolver(Resolver):
    """Expands sums and products of terms, in which each call counts as a variable of its own."""

    def __init__(self, tree: Any, columns: Collection[Hashable]) -> None:
        super().__init__(tree)
        self.columns = columns
        self.calls: dict[str, Expression] = {}

    def visitCallExpr(self, node: expr.Call) -> terms.Term:
        call = self._expression(node)
        self.calls[call.text] = call
        return terms.Term(terms.Variable(call.text))

    def parts(self, term: terms.Term | terms.Intercept) -> tuple[Expression, ...]:
        """The expressions whose product is one of the resolved terms."""
        names = [component.name for component in getattr(term, "components", ())]
        if numbers := [name for name in names if not isinstance(name, str)]:
            raise ValueError(f"{numbers[0]} is not a term. Put arithmetic inside I().")
        return tuple(self.calls.get(name) or column(name) for name in names)

    def _expression(self, node: Any) -> Expression:
        """Convert a call, or anything within one."""
        match node:
            case expr.Literal():
                return constant(node.value)
            case expr.QuotedName():
                return column(node.expression.lexeme[1:-1])
            case expr.Variable():
                name = node.name.lexeme
                is_pi = _unqualified(name) == "pi" and name not in self.columns
                return constant(np.pi, "pi") if is_pi else column(name)
            case expr.Grouping():
                inner = self._expression(node.expression)
                return inner._replace(text=f"({inner.text})")
            case expr.Unary():
                return _signed(node.operator.lexeme, self._expression(node.right))
            case expr.Binary(left=expr.Unary() as left) if node.operator.kind == "STAR_STAR":
                # The parser reads -x**2 as (-x)**2, unlike Python and R.
                power = expr.Binary(left.right, node.operator, node.right)
                return _signed(left.operator.lexeme, self._expression(power))
            case expr.Binary():
                return apply(node.operator.lexeme, *map(self._expression, (node.left, node.right)))
            case expr.Call(callee=expr.Variable() as callee):
                return self._call(_unqualified(callee.name.lexeme), node.args)
        raise ValueError("only a function can be called, and only its arguments can be named.")

    def _call(self, function: str, given: list[Any]) -> Expression:
        """A call. Its named arguments are constants, but for a spline's ``by``."""
        arguments = [self._expression(x) for x in given if not isinstance(x, expr.Assign)]
        options = {}
        for named in (x for x in given if isinstance(x, expr.Assign)):
            key, value = named.name.name.lexeme, self._expression(named.value)
            if value.columns and key != "by":
                raise ValueError(
                    f"{key}={value.text} must be a number, a list or quoted text. A formula cannot "
                    "see your program's variables, so put their values in with an f-string."
                )
            options[key] = value if key == "by" else value.evaluate({})
        call = apply(function, *arguments, **options)
        by = options.get("by")
        return call if by is None else call._replace(text=call.text.replace(repr(by), by.text))


def _unqualified(name: str) -> str:
    return re.sub(r"^(np|numpy|math)\.", "", name)


def _signed(sign: str, operand: Expression) -> Expression:
    return apply(sign, constant(0), operand)._replace(text=sign + operand.text)


def _id(parts: tuple[Expression, ...]) -> Hashable:
    """The name of the column that groups a random effect."""
    if len(parts) == 1 and parts[0].function in ("C", "factor"):
        parts = parts[0].arguments
    if len(parts) != 1 or parts[0].function != "column":
        raise ValueError(
            f"random effects are grouped by one column, not by {':'.join(x.text for x in parts)}. "
            "Add a column with a label for each group; for nested ones write (1 | site) + (1 | ID)."
        )
    return parts[0].value


def _expanded(term: Term) -> Iterator[Term]:
    """Yield the plain terms that one in the shorthand of mgcv or momentuHMM stands for."""
    if len(term.parts) == 1 and dict(term.parts[0].options).get("bs") == "re":
        arguments = term.parts[0].arguments
        yield Term(arguments[:-1], _id(arguments[-1:]))
        return
    for choice in product(*map(_alternatives, term.parts)):
        yield Term(tuple(part for parts in choice for part in parts), term.by)


def _alternatives(part: Expression) -> list[tuple[Expression, ...]]:
    """One part of a term as a sum of products."""
    options = dict(part.options)
    if part.function in SPLINES and "by" in options:
        by = options.pop("by")
        return [(apply(part.function, *part.arguments, **options), by)]
    if part.function != "cosinor":
        return [(part,)]
    periods = [x.value for x in part.arguments[1:]] + [options.pop("period", None)]
    period = periods[0]
    if not part.arguments or options or not isinstance(period, int | float) or period <= 0:
        raise ValueError(f"{part.text} needs a column and a period, as in cosinor(hour, 24).")
    turn = constant(2 * np.pi, "2 * pi")
    angle = apply("/", apply("*", turn, part.arguments[0]), constant(period))
    return [(apply("cos", angle),), (apply("sin", angle),)]
