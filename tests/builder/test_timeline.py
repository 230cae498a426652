import re

import numpy as np
import pandas as pd
import pytest

from pymc_nshmm.builder.table import as_table
from pymc_nshmm.builder.timeline import lay_out
from pymc_nshmm.spec.spacing import name_step


def timeline_of(data, sequence=None, time=None, freq=None):
    return lay_out(*as_table(data, sequence, time), freq)


def on(index):
    return pd.Series(np.arange(len(index), dtype=float), index=index)


GRIDS = {
    "rows": pd.RangeIndex(30),
    "years": pd.Index(np.arange(1900, 2050, 5), name="year"),
    "unsigned": pd.Index(np.arange(30, dtype=np.uint8), name="t"),
    "nullable": pd.Index(range(30), dtype="Int64", name="t"),
    "seconds": pd.Index(np.arange(30) / 4 + 0.5),
    "minutes": pd.date_range("2020-01-01", periods=30, freq="5min"),
    "hours over a clock change": pd.date_range("2021-03-27 20:00", periods=30, freq="h", tz="CET"),
    "days over a clock change": pd.date_range("2021-03-20", periods=30, freq="D", tz="CET"),
    "business days": pd.bdate_range("2020-01-01", periods=30),
    "weeks": pd.date_range("2020-01-05", periods=30, freq="W"),
    "month starts": pd.date_range("2020-01-01", periods=30, freq="MS"),
    "month ends": pd.date_range("2020-01-31", periods=30, freq="ME"),
    "last business days": pd.date_range("2020-01-31", periods=30, freq="BME"),
    "mid-month": pd.date_range("2020-01-15", periods=30, freq=pd.DateOffset(months=1)),
    "quarters": pd.date_range("2020-03-31", periods=30, freq="QE"),
    "year starts": pd.date_range("1990-01-01", periods=30, freq="YS"),
    "periods": pd.period_range("2020-01", periods=30, freq="M"),
    "elapsed": pd.timedelta_range(0, periods=30, freq="20ms"),
}


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_gaps_become_steps_and_the_future_continues_the_grid(grid):
    kept = np.setdiff1d(np.arange(25), [3, 10, 11, 12])
    timeline = timeline_of(on(grid[kept]))
    assert timeline.index.tolist() == grid[:25].tolist()
    np.testing.assert_array_equal(np.flatnonzero(timeline.rows >= 0), kept)
    extended, places = timeline.extended(5)
    assert extended.index.tolist() == grid.tolist()
    assert places.tolist() == [[25, 26, 27, 28, 29]]
    assert timeline.steps_between(grid[24], grid[28]) == 4


def test_unsorted_stamps_text_dates_and_jitter():
    grid = GRIDS["minutes"]
    order = np.random.default_rng(0).permutation(30)
    for index in grid[order], grid[order].astype(str):
        np.testing.assert_array_equal(timeline_of(on(index)).rows, order.argsort())
    jittered = grid + pd.to_timedelta(order % 5, unit="s")
    assert np.flatnonzero(timeline_of(on(jittered.delete(7))).rows < 0).tolist() == [7]


def test_freq_settles_what_the_index_cannot():
    index = pd.Index([0, 1, 2, 50, 51], name="t")
    with pytest.raises(ValueError, match=r"'t' has gaps.*freq="):
        timeline_of(on(index))
    assert timeline_of(on(index), freq=1).lengths == [52]
    assert timeline_of(on(GRIDS["business days"]), freq="D").lengths == [42]
    with pytest.raises(ValueError, match="freq='often'"):
        timeline_of(on(GRIDS["minutes"]), freq="often")


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-02"]), "duplicate stamp 2020-01-02"),
        (pd.Index([0.0, 1.0, 2.0, 4.6], name="t"), "'t' is not evenly spaced: 2.0 to 4.6"),
        (pd.Index([0, 10, 20, 21, 30, 40], name="t"), "Confirm the step"),
        (pd.Index([202011, 202012, 202101, 202102], name="month"), "written as numbers"),
        (pd.Index([2, 0, 1]), "sort_index"),
        (pd.Index(["01/02/2024", "02/02/2024"]), "pd.to_datetime"),
        (pd.to_datetime(["2020-01-01", None]), "no value in row 1"),
        (pd.MultiIndex.from_product([[0, 1], [0, 1]]), "sequence="),
    ],
)
def test_an_ambiguous_index_is_refused(index, message):
    with pytest.raises(ValueError, match=message):
        timeline_of(on(index))


def test_every_layout_of_several_sequences_gives_the_same_steps():
    blocks = pd.DataFrame({"id": list("aaabbc"), "t": [0, 1, 2, 0, 1, 0], "y": np.arange(6.0)})
    interleaved = blocks.iloc[[5, 3, 0, 1, 4, 2]].reset_index(drop=True)
    with_empty_row = pd.concat([blocks[:3], blocks[:0].reindex([0]), blocks[3:]], ignore_index=True)
    for data, sequence, time in [
        (blocks, "id", None),
        (interleaved, "id", None),
        (with_empty_row, "id", None),
        (blocks.sample(frac=1, random_state=0), "id", "t"),
        (blocks.set_index(["id", "t"])[::-1], "id", None),
        (blocks.astype({"id": pd.CategoricalDtype(list("dcba"))}), "id", None),
        ({"c": [5.0], "a": [0.0, 1, 2], "b": np.array([3.0, 4])}, None, None),
    ]:
        table, ids = as_table(data, sequence, time)
        timeline = lay_out(table, ids)
        assert timeline.ids.tolist() == ["a", "b", "c"]
        assert timeline.lengths.tolist() == [3, 2, 1]
        assert timeline.arrange(table["y"].to_numpy()).tolist() == list(range(6))


def test_ids_that_cannot_be_trusted_are_refused():
    frame = pd.DataFrame({"id": list("ababab"), "y": np.arange(6.0)})
    with pytest.raises(ValueError, match="interleaved"):
        timeline_of(frame.drop(2), "id")
    with pytest.raises(ValueError, match="'id' has the labels 'A ' and 'a'"):
        timeline_of(frame.assign(id=["a", "a", "A ", "b", "b", "b"]), "id")
    with pytest.raises(ValueError, match="'id' has no value in row 1"):
        timeline_of(frame.assign(id=["a", None, "a", "b", "b", "b"]), "id")


def coded(start, freq, code, periods=200):
    return pd.date_range(start, periods=periods, freq=freq).strftime(code)


CODED = {
    "yyyymm": coded("2016", "MS", "%Y%m"),
    "yyyyww": coded("2016-01-04", "7D", "%G%V"),
    "yyww": coded("2016-01-04", "7D", "%G%V").str[2:],
    "yyyymmdd": coded("2016", "D", "%Y%m%d"),
    "yymmdd on weekdays": coded("2016", "B", "%y%m%d"),
    "yyyyddd": coded("2016-10", "D", "%Y%j"),
    "yyyymmddhh": coded("2016", "h", "%Y%m%d%H"),
    "yyyymmddhhmm by the hour": coded("2016", "h", "%Y%m%d%H%M"),
    "hhmm": coded("2016-01-01 09:30", "min", "%H%M", 60),
    "hhmm by five minutes": coded("2016", "5min", "%H%M"),
    "hhmmss": coded("2016-01-01 09:58", "s", "%H%M%S"),
    "yyyyq": pd.period_range("2016", periods=20, freq="Q").strftime("%Y%q"),
    "yyyy.mm": coded("2016", "MS", "%Y.%m"),
}


@pytest.mark.parametrize("freq", [None, 1])
@pytest.mark.parametrize("text", CODED.values(), ids=CODED)
def test_coded_times_are_refused(text, freq):
    with pytest.raises(ValueError, match="'t' looks like dates or clock times"):
        timeline_of(on(pd.to_numeric(text).rename("t")), freq=freq)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [None, float])
@pytest.mark.parametrize("text", CODED.values(), ids=CODED)
def test_the_remedies_for_coded_times_work(text, dtype):
    column = pd.Series(pd.to_numeric(text), dtype=dtype)
    frame = pd.DataFrame({"t": column, "y": 1.0})
    with pytest.raises(ValueError, match="Convert it with") as caught:
        timeline_of(frame, time="t")
    converted = eval(re.search(r"Convert it with (.*), or leave", str(caught.value))[1])
    for timeline in timeline_of(frame.assign(t=converted), time="t"), timeline_of(frame[["y"]]):
        assert timeline.rows.tolist() == list(range(len(column)))


def test_real_gaps_that_look_like_codes_can_be_given_rows():
    series = on(pd.Index(np.r_[900:960, 1000:1060], name="t"))
    with pytest.raises(ValueError, match="rows of NaN"):
        timeline_of(series)
    assert timeline_of(series.reindex(range(900, 1060))).lengths == [160]


def test_clock_codes_as_text_are_not_years():
    with pytest.raises(ValueError, match="959 is followed by 1000"):
        timeline_of(on(CODED["hhmm"]))


@pytest.mark.parametrize(
    ("stamps", "steps"),
    [
        (np.r_[1950:1990, 2001:2020], 70),
        (np.r_[0:50, 100:150, 200:250], 250),
        (np.r_[1_700_000_000:1_700_000_050, 1_700_000_060:1_700_000_150], 150),
        (np.arange(900, 1800, 100), 9),
    ],
)
def test_numbers_that_only_have_gaps_are_not_codes(stamps, steps):
    assert timeline_of(on(pd.Index(stamps, name="t"))).lengths == [steps]


@pytest.mark.parametrize("stamps", [["2020-01-01", "2020-01-02"], ["1/2/2020", "1/3/2020"], [1, 2]])
def test_the_stamp_at_fault_is_quoted(stamps):
    with pytest.raises(ValueError, match="holds 'Total'"):
        timeline_of(on(pd.Index([*stamps, "Total"])))


@pytest.mark.parametrize("late", [0, 7, 29])
@pytest.mark.parametrize(
    ("name", "freq", "delay"),
    [
        ("hours over a clock change", "1h", pd.Timedelta("8min")),
        ("days over a clock change", "D", pd.Timedelta("5h")),
        ("elapsed", "20ms", pd.Timedelta("-9ms")),
        ("seconds", 0.25, 0.1),
    ],
)
def test_with_freq_a_stamp_goes_to_its_nearest_step(name, freq, delay, late):
    grid = GRIDS[name]
    index = grid.delete(late).insert(late, grid[late] + delay).delete(12)
    timeline = timeline_of(on(index), freq=freq)
    assert timeline.index.tolist() == grid.tolist()
    assert np.flatnonzero(timeline.rows < 0).tolist() == [12]


def test_a_few_scattered_stamps_go_to_round_times():
    grid = GRIDS["minutes"][:4]
    index = grid + pd.to_timedelta([95, -70, 90, 100], unit="s")
    assert timeline_of(on(index), freq="5min").index.tolist() == grid.tolist()


def test_two_stamps_on_one_step_are_refused():
    grid = GRIDS["minutes"]
    with pytest.raises(ValueError, match="00:16:00 on the same step"):
        timeline_of(on(grid.insert(4, grid[3] + pd.Timedelta("1min"))), freq="5min")


def dates(freq):
    return pd.date_range("2024", periods=20, freq=freq)


def periods(freq):
    return pd.period_range("2024", periods=20, freq=freq)


def spans(freq):
    return pd.timedelta_range(0, periods=20, freq=freq)


def numbers(step):
    return pd.Index(np.arange(20) * step, name="t")


def like(fitted, new, freq=None):
    return lay_out(*as_table(on(new), None, None), freq, timeline_of(on(fitted)))


@pytest.mark.parametrize(
    ("fitted", "new", "freq"),
    [
        (dates("h"), periods("min"), None),
        (dates("h"), dates("min"), None),
        (dates("h"), dates("2h"), None),
        (dates("h"), dates("57min"), None),
        (dates("h"), dates("D"), None),
        (dates("h"), dates("2h"), "2h"),
        (dates("h"), dates("h"), "30min"),
        (dates("h"), spans("s"), None),
        (dates("h"), numbers(60), None),
        (dates("D"), dates("MS"), None),
        (dates("B"), dates("D"), None),
        (dates("MS"), periods("Q"), None),
        (periods("M"), periods("D"), None),
        (periods("h"), periods("2h"), None),
        (periods("M"), dates("D"), None),
        (spans("20ms"), spans("40ms"), None),
        (numbers(0.02), numbers(0.04), None),
        (numbers(5), numbers(1), None),
        (numbers(0.02), dates("s"), None),
    ],
)
def test_new_data_with_another_step_are_refused(fitted, new, freq):
    with pytest.raises(ValueError, match="model's step"):
        like(fitted, new, freq)


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (dates("h"), periods("h")),
        (dates("h"), spans("h")),
        (dates("h"), dates("h").tz_localize("CET")),
        (dates("h"), pd.RangeIndex(20)),
        (dates("D"), dates("24h")),
        (dates("B"), dates("B")),
        (dates("MS"), dates("ME")),
        (dates("MS"), periods("M")),
        (periods("M"), dates("MS")),
        (periods("D"), dates("D")),
        (periods("2h"), periods("2h")),
        (periods("h"), dates("h")),
        (numbers(0.02), numbers(0.02)),
        (numbers(5), pd.RangeIndex(20)),
        (pd.RangeIndex(20), dates("h")),
    ],
)
def test_new_data_with_the_models_step_keep_their_gaps(fitted, new):
    assert like(fitted, new.delete([3, 4])).index.tolist() == new.tolist()
    assert like(fitted, new[:1]).lengths == [1]


def test_a_day_follows_the_clock_and_a_span_of_24_hours_does_not():
    """The two are one offset in pandas 2."""
    days = pd.date_range("2021-03-25", periods=9, freq="D", tz="CET")
    assert timeline_of(on(days.delete(4))).index.tolist() == days.tolist()
    spans = pd.date_range("2021-03-25", periods=9, freq="24h", tz="CET")
    timeline = timeline_of(on(spans.delete(4)), freq=pd.Timedelta(days=1))
    assert timeline.index.tolist() == spans.tolist()
    assert name_step(timeline.index, timeline.step) == "24h"
