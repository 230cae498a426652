"""The format knows every field, keeps every name, and gives back what it was given."""

import dataclasses
import datetime as dt
import pickle
from decimal import Decimal
from enum import Enum
from itertools import product
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from pymc_nshmm.builder.families import FAMILIES
from pymc_nshmm.builder.normal_families import normal_family
from pymc_nshmm.builder.saving.document import read_document, write_document
from pymc_nshmm.builder.saving.priors import DISTRIBUTIONS
from pymc_nshmm.builder.saving.records import CODECS, RECORDS, Record
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.evaluate import evaluate


def again(value):
    return read_document(*write_document(value, CODECS), CODECS)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_the_format_knows_every_field(record):
    cls = record.cls
    fields = getattr(cls, "_fields", None) or [each.name for each in dataclasses.fields(cls)]
    assert sorted(record.fields.values()) == sorted(fields), "see builder/saving/records.py"


def test_a_record_survives_a_rename_and_a_new_field():
    @dataclasses.dataclass
    class Renamed:
        title: str
        size: int

    record = Record("thing", Renamed, "name", {"size": 1}, attributes={"name": "title"})
    assert record.build(name="a") == Renamed("a", 1)
    assert record.parts(Renamed("a", 1)) == {"name": "a"}
    assert record.parts(Renamed("a", 2)) == {"name": "a", "size": 2}


ZONES = ["UTC", "Europe/Paris", "dateutil/Asia/Tokyo", dt.timezone(dt.timedelta(hours=-3.5)), None]
INDEXES = [
    *(pd.date_range("2025-10-25 20:00", periods=9, freq="h", tz=zone, unit="s") for zone in ZONES),
    pd.date_range("2025-01-01", periods=2000, freq="B", name="day"),
    pd.period_range("2020Q1", periods=3, freq="Q-MAR", name=("a", 1)),
    pd.to_timedelta([1, 2], "ms"),
    pd.RangeIndex(2, 9, 3),
    pd.interval_range(0.0, 2.0),
    pd.CategoricalIndex(["b", "a"], ["b", "c", "a"], ordered=True),
    pd.Index(["é", "", "a\0b"]),
    pd.Index(["a"], "string"),
    pd.Index([True, False]),
    pd.Index([1, 2], "Int64"),
    pd.Index([2**63 + 1], "uint64"),
    pd.Index([0.1, np.inf], "float32"),
    pd.Index([("a", 1), ("b", 2)], tupleize_cols=False),
    pd.Index([1, "b", 2.5, dt.date(2020, 1, 2), dt.time(3), Decimal("0.1"), UUID(int=7), b"\xff"]),
]


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index.dtype))
def test_labels_come_back(index):
    found = again(index)
    assert found.tolist() == index.tolist() == again(index.tolist())
    assert list(map(str, found)) == list(map(str, index))
    if "Tokyo" not in str(index.dtype):
        pd.testing.assert_index_equal(found, index, exact=True)


STEPS = [1, 0.25, pd.Timedelta("90s"), pd.DateOffset(months=2), pd.offsets.Day(3)]
STEPS += map(pd.tseries.frequencies.to_offset, ["B", "2ME", "W-WED", "QS-FEB", "bh", "SMS"])
STEPS += [pd.offsets.CustomBusinessDay(weekmask="Sun Mon", holidays=["2025-01-06"])]


def test_steps_come_back():
    stamp = pd.Timestamp("2025-01-05")
    for step in STEPS:
        assert type(again(step)) is type(step)
        assert again(step) == step if np.isscalar(step) else stamp + again(step) == stamp + step


def test_numbers_and_sharing_come_back():
    column, large = Column("x"), np.random.default_rng(0).random((3, 400)).T
    values = [np.float64(0.1), np.array(np.nan), np.zeros((0, 2), bool), -np.inf, large]
    found = again({(1, "a"): values, None: (column, column, Column("x"))})
    np.testing.assert_equal(found[1, "a"], values)
    assert list(map(type, found[1, "a"])) == list(map(type, values))
    assert found[None][0] is found[None][1] is not found[None][2]


def test_an_unknown_label_is_refused():
    with pytest.raises(ValueError, match=r"cannot hold a Colour.*convert"):
        again(pd.Index(list(Enum("Colour", "red green"))))


def test_families_come_back_by_name():
    options = product([False, True], ["full", "diagonal", "tied"], [1, 12])
    for family in [*FAMILIES.values(), *(normal_family(*each) for each in options)]:
        assert again(family).name == pickle.loads(pickle.dumps(family)).name == family.name


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions_come_back(name):
    """Each argument has its own value, so that PyMC's reordering or inverting them would show."""
    cls, keys = DISTRIBUTIONS[name]
    arguments = {"lower": 0.1, "c": 0.7, "upper": 3.0, "cov": np.eye(2)}
    arguments |= {"scale": np.eye(2), "nu": 4} if name == "inverse_wishart" else {}
    arguments |= {"a": 1 + np.eye(2)} if name in ("dirichlet", "transition_weights") else {}
    keys = [key.removeprefix("1/") for key in keys.split() if key != "_"]
    dist = cls.dist(
        **{key: arguments.get(key, np.array([2.0, 5]) + k) for k, key in enumerate(keys)}
    )
    found = again(dist)
    assert type(found.owner.op) is type(dist.owner.op)
    parameters = [evaluate(x.owner.op.dist_params(x.owner), {}) for x in (found, dist)]
    for pair in zip(*parameters, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-15)
