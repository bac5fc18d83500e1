"""A column's reading is chosen once, and then reads any later batch without a new guess."""

import datetime
import unicodedata
from dataclasses import asdict
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tab_models.errors import InputError
from tab_models.reading import Spelling
from tab_models.reading.cells import Cells
from tab_models.reading.rules import Reading, choose_reading, read_text


def remembered(cells, **spelling):
    reading = choose_reading(pd.Series(cells), Spelling(**spelling))
    stored = Reading(**yaml.safe_load(yaml.safe_dump(asdict(reading))))
    assert stored == reading
    return stored


def read(cells, **spelling):
    return remembered(cells, **spelling).read(pd.Series(cells))


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["$1,878", "$950", "-$5", "$-6"], [1878, 950, -5, -6], "$"),
        (["$1,878.50", "($12.00)", "$ (3)", "0"], [1878.5, -12, -3, 0], "$"),
        (["0.5%", "12 %", "-3%", "n/a"], [0.5, 12, -3, np.nan], "%"),
        (["12 €", "1.200,50\N{NO-BREAK SPACE}€"], [12, 1200.5], "€"),
        (["USD 5", "7.5 USD"], [5, 7.5], "USD"),
        (["(1,200)", "300"], [-1200, 300], ""),
        (["12 kg", "3kg"], [12, 3], "kg"),
        (["1 year", "2 years"], [1, 2], "year"),
        (["80 m²", "95.5 m²"], [80, 95.5], "m2"),
        (["1.5 furlongs", "2 furlongs"], [1.5, 2], "furlong"),
        (["1.5", "?", "1e3"], [1.5, np.nan, 1000], ""),
        ([Decimal("1.5"), None], [1.5, np.nan], ""),
    ],
)
def test_amounts_are_numbers(cells, values, unit):
    np.testing.assert_array_equal(read(cells), values)
    assert remembered(cells).unit == unit


@pytest.mark.parametrize(
    "cells",
    [["$5", "€5"], ["2 kg", "500 g"], ["1.2k", "800"], ["1.2k", "3M"], ["5%", "0.05"], ["5 mW", "5 MW"], ["$5", "$2k"]],
)
def test_amounts_in_two_units_are_refused(cells):
    with pytest.raises(InputError, match="another unit"):
        remembered(cells)
    with pytest.raises(InputError, match="another unit"):
        read_text(Cells(pd.Series(cells), ()), Spelling())


@pytest.mark.parametrize("cells", [["1,200 kg", "5 kg"], ["1.200 €", "5 €"], ["1,879 €", "1,912 €"]])
def test_an_amount_that_could_be_two_numbers_is_refused(cells):
    with pytest.raises(InputError, match="--decimal"):
        remembered(cells)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cells",
    [
        ["3a", "4a", "5a"],
        ["3a", "3b", "4"],
        ["2WD", "4WD"],
        ["1st", "2nd", "3rd"],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABCDEF"],
        [f"{i}th" for i in range(4, 21)] + [f"{i}th" for i in range(24, 31)],
        ["01007", "10115"],
        ["1.2.3", "1.10.2"],
        ["10-20", "20-30"],
        ["(1)", "(2)", "(3)"],
        ["true", "false"],
    ],
)
def test_codes_stay_categories(cells):
    assert remembered(cells).kind == "category"
    assert read(cells).tolist() == cells


@pytest.mark.parametrize("start", [10**17, 10**30])
def test_long_python_integers_stay_apart(start):
    column = pd.Series([start + 1, start + 2, None], dtype=object)
    assert choose_reading(column).read(column)[:2].tolist() == [start + 1, start + 2]


def test_a_later_batch_follows_the_first():
    days = remembered(["31/01/55", "01/02/70", "15/06/84"])
    assert days.read(pd.Series(["03/04/85", "03/04/54"])).tolist() == list(pd.to_datetime(["1985-04-03", "1954-04-03"]))
    assert remembered(["1.5", "1,000.5"]).read(pd.Series(["1,200"])).tolist() == [1200]
    assert remembered(["1,5 kg"]).read(pd.Series(["1,200 kg", 1.234, "7"])).tolist() == [1.2, 1.234, 7]


@pytest.mark.parametrize(
    ("first", "later", "stray"),
    [
        (["$5"], ["$6", "€6"], "€6"),
        ([1.5], ["2", "many"], "many"),
        (["31/01/2024"], ["01/31/2024"], "01/31/2024"),
        (["2024-01-31"], ["01/02/2024"], "01/02/2024"),
        (["31/01/2024"], ["31/01/24"], "31/01/24"),
        (["2024-01-31"], ["2024-01-31T10:00+02:00"], "10:00"),
        (["2024-01-31"], [19753], "19753"),
        (["12:30"], ["25:61"], "25:61"),
        ([True, False], ["maybe"], "maybe"),
    ],
)
def test_a_later_cell_that_does_not_fit_is_named(first, later, stray):
    with pytest.raises(InputError, match=stray):
        remembered(first).read(pd.Series(later))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1.5, np.nan]),
        pd.Series([2**60 + 1, 3]),
        pd.Series([2**60 + 1, None], dtype="Int64"),
        pd.Series([True, False]),
        pd.Series(pd.to_datetime(["2024-01-31 10:00", None])),
        pd.Series(pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Berlin")),
        pd.Series(pd.to_timedelta([1, 50], unit="h")),
        pd.Series(pd.Categorical(["low", "?"], ["low", "unused", "?"], ordered=True)),
        pd.Series(["NA", "b", None], index=[7, 7, 1], name="x"),
    ],
)
def test_a_column_that_has_its_type_is_left_alone(column):
    pd.testing.assert_series_equal(choose_reading(column).read(column), column)


@pytest.mark.parametrize("first", [["$5"], ["31/01/2024"], ["12:30"], [True], ["a"], ["2024-01-31T10:00Z"]])
@pytest.mark.parametrize("later", [[], [np.nan], [None], ["?"], [pd.NaT]])
def test_a_batch_may_have_only_gaps(first, later):
    assert remembered(first).read(pd.Series(later)).isna().tolist() == [True] * len(later)


def test_levels_are_stripped_and_in_one_unicode_form():
    composed, decomposed = (unicodedata.normalize(form, "Köln") for form in ("NFC", "NFD"))
    assert read([decomposed, f" {composed} ", "?", ""]).fillna("gap").tolist() == [composed, composed, "gap", "gap"]
    assert read([1, " a", 2.5]).tolist() == [1, "a", 2.5]
    declared = read(pd.Categorical(["z", decomposed, composed], ["z", decomposed, "unused", composed]))
    assert (list(declared.cat.categories), list(declared)) == (["z", composed, "unused"], ["z", composed, composed])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-01-31 10:00", "2024-02-01"], ["2024-01-31 10:00:00", "2024-02-01 00:00:00"]),
        (["2024-01-31T10:00:00+02:00"], ["2024-01-31 10:00:00+02:00"]),
        (["31 Jan 2024 6:30 pm -0330"], ["2024-01-31 18:30:00-03:30"]),
        (["31 Jan 2024 10:00 GMT+2"], ["2024-01-31 10:00:00+02:00"]),
        (
            ["2024-01-31T10:00+01:00", "2024-07-31T10:00+02:00"],
            ["2024-01-31 09:00:00+00:00", "2024-07-31 08:00:00+00:00"],
        ),
        (["1/31/2024 12:05 AM", "2/1/2024 1:05:09 p.m."], ["2024-01-31 00:05:00", "2024-02-01 13:05:09"]),
        (["20240131T1030Z"], ["2024-01-31 10:30:00+00:00"]),
        (["31.01.2024 24:00"], ["2024-02-01 00:00:00"]),
        (["Sept 2024", "2024-10"], ["2024-09-01 00:00:00", "2024-10-01 00:00:00"]),
        ([datetime.date(2024, 1, 31)], ["2024-01-31 00:00:00"]),
    ],
)
def test_dates_keep_their_clock_and_offset(cells, expected):
    assert list(map(str, read(cells))) == expected


@pytest.mark.parametrize(("first", "last"), [(1955, 1984), (1926, 1999), (1930, 2005), (1995, 2030), (2001, 2024)])
def test_the_century_comes_from_the_whole_column(first, last):
    years = list(range(first, last + 1))
    assert read([f"15/06/{year % 100:02}" for year in years]).dt.year.tolist() == years


@pytest.mark.parametrize("years", [range(1940, 1966), range(1926, 1969), range(1925, 2025), [1970, 2024]])
def test_an_open_century_is_refused_until_it_is_given(years):
    cells = [f"15 Jun {year % 100:02}" for year in years]
    with pytest.raises(InputError, match="--first-year"):
        remembered(cells)
    assert read(cells, first_year=1925).dt.year.tolist() == list(years)


@given(
    st.lists(st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2099, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%a %b %d %H:%M:%S %Y", "%d%b%Y:%H:%M:%S"]),
)
def test_written_times_are_read_back(times, spelling):
    times = [time.replace(microsecond=0) for time in [*times, datetime.datetime(2024, 1, 31)]]
    assert read([time.strftime(spelling) for time in times]).tolist() == times
