"""The builder's classes as a file holds them. The names and keys here are the format.

They never change, whatever becomes of the classes:

- For a renamed class, change `cls`. For a renamed field, add ``attributes={key: new name}``.
- For a new field, add ``later={key: value}``, with the value that older files imply. It is written
  only where it differs, so earlier releases refuse just the files that they would misread.
- For any other change, raise `FORMAT`, convert older documents as they are read, and add a file
  of the new format to tests/traces.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pymc_nshmm.builder.covariates import Covariates
from pymc_nshmm.builder.design import Block, Design
from pymc_nshmm.builder.dynamics import Dynamics
from pymc_nshmm.builder.emissions import Likelihood
from pymc_nshmm.builder.expressions import Expression
from pymc_nshmm.builder.families import Scales
from pymc_nshmm.builder.features import Features, Part
from pymc_nshmm.builder.formula import Formula, Term
from pymc_nshmm.builder.predictor import Predictor
from pymc_nshmm.builder.recipe import Built, Recipe
from pymc_nshmm.builder.saving.document import Codec, look_up
from pymc_nshmm.builder.saving.families import FAMILY
from pymc_nshmm.builder.saving.labels import LABELS
from pymc_nshmm.builder.saving.priors import DISTRIBUTION, LeftOut
from pymc_nshmm.builder.splines import Polynomial, Spline
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.inputs import Covariate
from pymc_nshmm.spec.timeline import Timeline

FORMAT = 1


@dataclass(frozen=True)
class Record:
    """A dataclass or named tuple that is stored field by field.

    Attributes
    ----------
    name : str
    cls : type
    keys : str
        Those that every file has, separated by spaces.
    later : mapping
        Those that a file may lack, with the value that it then means.
    attributes : mapping
        The field that a key stands for, where that has another name.
    """

    name: str
    cls: type
    keys: str
    later: Mapping[str, Any] = field(default_factory=dict)
    attributes: Mapping[str, str] = field(default_factory=dict)

    @property
    def fields(self) -> dict[str, str]:
        """The name of the field for each key."""
        return {key: self.attributes.get(key, key) for key in [*self.keys.split(), *self.later]}

    def parts(self, value: Any) -> dict[str, Any]:
        found = {key: getattr(value, name) for key, name in self.fields.items()}
        return {key: part for key, part in found.items() if not self._is_implied(key, part)}

    def build(self, **parts: Any) -> Any:
        fields, what = self.fields, f"field of a {self.name}"
        return self.cls(**{look_up(fields, k, what): x for k, x in {**self.later, **parts}.items()})

    def _is_implied(self, key: str, part: Any) -> bool:
        return key in self.later and type(part) is type(self.later[key]) and part == self.later[key]


RECORDS = (
    Record(
        "model",
        Built,
        "recipe timeline values known sequence_column known_column left_out extended",
        later={"holds_data": True},
    ),
    Record(
        "recipe",
        Recipe,
        "dynamics likelihoods channel_names inputs priors sequence time order_by switching clock "
        "time_zone summaries",
    ),
    Record("timeline", Timeline, "index lengths ids rows step snaps", later={"ends": ()}),
    Record(
        "dynamics",
        Dynamics,
        "states durations max_duration first_stay allowed typical_stay group",
        later={"n_ends": 0, "min_duration": None, "infers_states": False},
    ),
    Record("likelihood", Likelihood, "name family columns scales lags covariates"),
    Record("scales", Scales, "centre spread noise level log_centre log_spread n_categories"),
    Record("column", Column, "name categories ordinal angle"),
    Record("summary", Covariate, "name typical low high levels period is_id tick"),
    Record("covariates", Covariates, "predictors channels"),
    Record(
        "predictor",
        Predictor,
        "name design axes term_dim unit precision mask conjugate slope_scale",
        later={"common": False, "centred": False, "stages": ()},
    ),
    Record("design", Design, "formula columns blocks n_rows"),
    Record("block", Block, "features gram by"),
    Record("features", Features, "terms centre spread"),
    Record("part", Part, "name expression levels basis centre reduced"),
    Record("spline", Spline, "knots cyclic matrix"),
    Record("polynomial", Polynomial, "centre spread matrix"),
    Record("formula", Formula, "text terms"),
    Record("term", Term, "parts by"),
    Record("expression", Expression, "text function arguments options value"),
    Record("left_out_prior", LeftOut, "example"),
)

CODECS = (
    *(Codec(each.name, each.cls, each.parts, each.build, has_identity=True) for each in RECORDS),
    FAMILY,
    DISTRIBUTION,
    *LABELS,
)
