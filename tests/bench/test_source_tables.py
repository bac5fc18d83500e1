"""The table that a file gives: its types, its rows' places, and the rows and cells that are never lost on a guess."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared
from test_import import load_text

from tab_bench.errors import InputError
from tab_bench.importers.options import ReadAs, ReadOptions
from tab_bench.importers.tables import read_tables
from tab_bench.importers.typed_tables import typed_table

FIRMS = "firm,staff,y\nAlba,33,16.3\nBorea,66,9.0\nCirrus,41,11.6\nDelta,46,6.4\n"


@pytest.fixture
def read(tmp_path):
    def read(*contents, suffix="csv", labels=(), **options):
        paths = [tmp_path / f"{i}.{suffix}" for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content, encoding="utf-8")
        return read_tables(paths, "y", dict.fromkeys(labels, ReadAs.LABELS), ReadOptions(**options))

    return read


def csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def test_a_file_gives_true_types(read):
    rows = '1,1,true, a ,2024-01-31,20240131,"$1,878",1.5\n,,,,,,,\n2,,FALSE,b,2024-02-01,20240201,$5,2\n'
    table = read("n,gaps,truth,word,day,compact,price,y\n" + rows + "Source: us,,,,,,,\n")
    days = pd.to_datetime(["2024-01-31", "2024-02-01"])
    expected = {"n": [1, 2], "gaps": [1, np.nan], "truth": [True, False], "word": ["a", "b"], "day": days}
    expected |= {"compact": days, "price": [1878, 5], "y": [1.5, 2]}
    pd.testing.assert_frame_equal(table.frame, pd.DataFrame(expected, index=[0, 2]))
    assert table.dropped == ["1 empty row (data row 2)", "a note in data row 4 ('Source: us')"]
    for name, reading in table.readings.items():
        pd.testing.assert_series_equal(reading.read(table.frame[name]), table.frame[name])


@pytest.mark.parametrize("start", [10**17, 10**19, 10**25])
@pytest.mark.parametrize("last", ["", "7"])
def test_long_whole_numbers_are_not_rounded_together(read, start, last):
    ids = [str(start + 1), str(start + 2), last]
    assert read(csv(id=ids, y=[0, 1, 0])).frame["id"].astype(str)[:2].tolist() == ids[:2]


def test_the_rows_of_a_test_file_count_on(read):
    table = read(FIRMS + "Total,186,43.3\n", "y,firm,staff\n1.5,Ember,3\n,,\n2.5,Fjord,4\n")
    assert (table.frame.index.tolist(), table.n_test) == ([0, 1, 2, 3, 5, 7], 2)
    assert table.frame["staff"].tolist() == [33, 66, 41, 46, 3, 4]
    assert ["test file" in note for note in table.dropped] == [False, True]


@pytest.mark.parametrize(("first_ending", "test_ending"), [(",\n", "\n"), ("\n", ",\n"), ("\n", "\n,,\n")])
def test_a_test_file_may_end_its_lines_otherwise(read, first_ending, test_ending):
    further = "y,firm,staff\n1.5,Ember,3\n"
    table = read(FIRMS.replace("\n", first_ending), further.replace("\n", test_ending))
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), read(FIRMS, further).frame)


def test_a_short_last_row_is_named_and_keeps_its_place(read):
    table = read(FIRMS + "Ember,3\n", "firm,staff,y\nFjord,4,2.5\n")
    assert (table.frame.index.tolist(), table.dropped) == ([0, 1, 2, 3, 5], ["a short row in data row 5 ('Ember 3')"])


def test_a_typed_table_changes_only_as_asked():
    given = pd.DataFrame([["31/01/2024", "$5", "1", -9, "x "], ["01/02/2024", "$6", "n.d.", 2, "-9"]], index=["a", "b"])
    given.columns = ["day", "x", "x", 3, "word"]
    before = given.copy()
    table = typed_table(given, {}, ReadOptions())
    pd.testing.assert_frame_equal(
        table.frame, given.set_axis(["day", "x", "x.1", "3", "word"], axis=1).set_axis([0, 1])
    )
    assert [reading.kind for reading in table.readings.values()] == ["date", "number", "category", "number", "category"]
    frame = typed_table(given, {"x.1": ReadAs.NUMBERS}, ReadOptions(na_values=[-9])).frame
    assert frame.fillna({"x.1": 0, "3": 0, "word": ""}).iloc[:, 1:].to_numpy().tolist() == [
        ["$5", 1, 0, "x "],
        ["$6", 0, 2, ""],
    ]
    pd.testing.assert_frame_equal(given, before)


def test_a_target_of_amounts_is_a_regression_target(bench):
    ds = load_text(bench, csv(x=range(4), label=["$1,878", "$5", "$12", "$5"]))
    assert (ds.get_n_classes(), ds.y[:, 0].tolist()) == (0, [1878, 5, 12, 5])


@pytest.mark.parametrize("word", ["Total", "Average", "Mean", "Sum"])
@pytest.mark.parametrize("cells", ["41,8.3", "46,8.3", "900,30.1", "41,"])
def test_a_real_last_row_called_total_is_kept(read, word, cells):
    table = read(f"{FIRMS}{word},{cells}\n")
    assert (table.frame["firm"].iloc[-1], table.dropped) == (word, [])


@pytest.mark.parametrize(
    "ending",
    [
        "Total,186,43.3\n",
        "Grand total,186,10.1\n",
        "Average,46.5,10.8\n",
        "Sum,186,\nMean,47,10.83\nSource: us,,\n",
        "Total,,\n",
        "Note: rounded, see page 3, 2024\n",
        "* provisional, may change, see annex\n",
        "Figures are rounded, so sums may differ, slightly\n",
        ",,Source: us\n",
        "Draft,,\nDraft,,\n",
        "-----,,\n",
    ],
)
def test_totals_and_notes_are_dropped_and_named(read, ending):
    table = read(FIRMS + ending)
    pd.testing.assert_frame_equal(table.frame, read(FIRMS).frame)
    assert len(table.dropped) == ending.count("\n")
    assert "row 5" in table.dropped[0]
    assert ending.strip(",")[:3] in table.dropped[0]


def test_a_total_of_amounts_is_dropped(read):
    assert read(csv(firm=["a", "b", "c", "Total"], y=["$1,200", "$900", "$950", "$3,050"])).frame["y"].sum() == 3050


@pytest.mark.parametrize("note", ["Source: us,", "* estimated,", "Source: census, 2024", "Provisional,", "1) rounded,"])
def test_a_footnote_is_no_class_in_a_table_of_two_columns(read, note):
    table = read(f"y,x\nyes,1\nno,\nno,3\nyes,4\n{note}\n")
    assert table.frame["y"].tolist() == ["yes", "no", "no", "yes"]


@pytest.mark.parametrize("row", ["Star Wars: A New Hope,3,1.5", "*NSYNC,5,2.5", "Bank of New York,,2.5"])
def test_a_last_row_with_an_odd_name_is_data(read, row):
    assert len(read(f"{FIRMS}{row}\n").frame) == 5


def test_free_text_may_begin_like_a_note(read):
    assert len(read("review,y\nit did not work,1\nI would buy it again,5\nNote: it runs small,4\n").frame) == 3


def test_many_dropped_rows_are_given_as_ranges(read):
    table = read(FIRMS + ",,\n" * 7 + "Ember,1,2\n,,\nfirm,staff,y\nFjord,1,2\n")
    assert table.dropped == ["8 empty rows (data rows 5-11, 13)", "a repeated header in data row 14 ('firm staff y')"]


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("y", "EU NA AS AF"),
        ("x", "NA EMEA APAC"),
        ("country", "DE NA FR ZA"),
        ("x", "DE NA FR ZA US GB JP BR IN"),
        ("x", "EU " * 150 + "NA"),
        ("x", "? " * 150 + "EU NA"),
    ],
)
@pytest.mark.parametrize("is_declared", [False, True])
def test_na_among_codes_of_places_is_a_value(read, name, codes, is_declared):
    cells = codes.split() * 2
    table = read(csv(**{"y": range(len(cells)), "n": 1, name: cells}), labels=[name] * is_declared)
    assert table.frame[name].fillna("?").tolist() == cells
    assert table.readings[name].read(pd.Series(["NA"])).tolist() == ["NA"]


@pytest.mark.parametrize("cells", ["red NA blue", "1 NA 3", "NY NA TX CA", "Gd NA TA", "AA NA AG"])
def test_na_among_other_words_or_numbers_is_missing(read, cells):
    column = read(csv(x=cells.split(), y=range(len(cells.split())))).frame["x"]
    assert np.flatnonzero(column.isna()).tolist() == [1]


@pytest.mark.parametrize(
    "columns",
    [
        {"country": ["DE", "NA", "FR"], "n": [1, 2, "NA"]},
        {"x": ["SI", "NA", "NO"]},
        {"x": ["EU", "NA", "Other"]},
        {"continent": ["AS", "NA", "Other"]},
    ],
)
def test_na_that_could_be_either_is_refused_until_it_is_named(read, columns):
    content = csv(**columns, y=[1, 2, 3])
    with pytest.raises(InputError, match="--na-values"):
        read(content)
    assert pd.isna(read(content, na_values="NA").frame.iloc[1, 0])
    assert read(content, na_values="?").frame.iloc[1, 0] == "NA"


@needs_shared
def test_namibia_is_in_the_list_of_the_united_nations():
    path = SHARED / "faults/files/public/UNSD-fr.csv"
    frame = read_tables([path], "Region Name", {}, ReadOptions()).frame.set_index("Country or Area")
    assert frame.loc["Namibie", "ISO-alpha2 Code"] == "NA"


def test_two_digit_years_in_arff(read):
    def arff(years):
        return "@attribute day date yyMMdd\n@attribute y real\n@data\n?,1\n" + "".join(f"{y}0615,1\n" for y in years)

    assert read(arff(range(55, 85)), suffix="arff").frame["day"][1:].dt.year.tolist() == list(range(1955, 1985))
    with pytest.raises(InputError, match="--first-year"):
        read(arff([40, 50]), suffix="arff")
    assert read(arff([40, 50]), suffix="arff", first_year=1900).frame["day"][1:].dt.year.tolist() == [1940, 1950]


@pytest.mark.parametrize("options", [{}, {"categorical": ["x"], "task_type": "classification"}])
def test_the_two_unicode_forms_of_a_word_are_one_level(bench, options):
    words = [unicodedata.normalize(form, word) for form in ("NFC", "NFD") for word in ("Köln", "Malmö")]
    names = load_text(bench, csv(x=words, label=words), **options).names
    assert names.labels == names.categories[0] == words[:2]
