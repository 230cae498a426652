"""An emission family by its name. It holds functions, so neither a file nor a pickle holds it."""

import copyreg
import re
from typing import Any

from pymc_nshmm.builder.families import FAMILIES, Family
from pymc_nshmm.builder.normal_families import normal_family
from pymc_nshmm.builder.saving.document import Codec, look_up

# The names that `normal_family` gives.
_NORMAL = re.compile(
    r"(?P<joint>multivariate_)?normal( mixture of (?P<components>\d+))?"
    r"( with (?P<covariance>tied|diagonal) covariance)?"
)


def family_named(name: str) -> Family:
    """The family of `build_model` that has this name."""
    if found := _NORMAL.fullmatch(name):
        covariance, components = found["covariance"] or "full", int(found["components"] or 1)
        return normal_family(bool(found["joint"]), covariance, components)
    return look_up(FAMILIES, name, "family")


def is_named(family: Family) -> bool:
    """Whether `family_named` makes this family, and not a function of the user's."""
    return family.name in FAMILIES or bool(_NORMAL.fullmatch(family.name))


def _reduce(family: Family) -> Any:
    return (family_named, (family.name,)) if is_named(family) else family.__reduce_ex__(2)


FAMILY = Codec("family", Family, lambda family: {"name": family.name}, family_named)
copyreg.pickle(Family, _reduce)
