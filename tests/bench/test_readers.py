"""R's tables, JSON arrays, old and open workbooks, repeated names, and damaged files of each format."""

import gzip
import io
import lzma
import random
import warnings
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from test_formats import ARFF, LINES, SPARSE, sheet_rows, workbook
from test_import import CLEAN, assert_is_the_clean_table, load_text, zipped

from tab_bench.errors import InputError, TabBenchWarning
from tab_bench.fileio.text_tables import DelimitedText
from tab_bench.importers.arff import read_arff
from tab_bench.importers.options import ReadOptions
from tab_bench.importers.tables import read_tables

XLS = Path(__file__).with_name("clean.xls").read_bytes()  # the clean table under a title, written by xlwt
ARRAY = pd.read_csv(io.StringIO(CLEAN)).to_json(orient="records", indent=1)
FROM_R = """"größe"_"city"_"day"_"label"
"first row"_1.5_"Köln"_2024-01-31_"yes"
"2"_NA_"Malmö"_2024-02-01_"no"
"3"_-3.25_NA_2024-03-02_"yes"
"4"_1000.5_"Köln"_NA_"no"
"""


def open_document():
    def cell(text):
        if text[:5] == "2024-":
            return f'<table:table-cell office:value-type="date" office:date-value="{text}"/>'
        if "." in text:
            return f'<table:table-cell office:value-type="float" office:value="{text}"/>'
        return f'<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>'

    rows = [f"<table:table-row>{''.join(map(cell, line.split(',')))}</table:table-row>" for line in CLEAN.splitlines()]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Data">{"".join(rows)}</table:table>')
    return content.getvalue()


FILES = {
    "csv": CLEAN.encode(),
    "txt": FROM_R.replace("_", " ").encode(),
    "csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "csv.xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "arff": ARFF.encode(),
    "sparse_arff": SPARSE.encode(),
    "jsonl": LINES.encode(),
    "json": ARRAY.encode(),
    "parquet": pd.read_csv(io.StringIO(CLEAN)).to_parquet(),
    "xlsx": workbook(Data=sheet_rows()),
    "xls": XLS,
    "ods": open_document(),
}


@pytest.mark.parametrize("ending", ["json", "xls", "ods"])
def test_further_formats_give_the_same_table(bench, ending):
    assert_is_the_clean_table(load_text(bench, FILES[ending], suffix=f".{ending}"))


@pytest.mark.parametrize("separator", " \t,;")
def test_rs_row_names_are_no_feature(bench, separator):
    assert_is_the_clean_table(load_text(bench, FROM_R.replace("_", separator)))
    assert "row names" in bench.json("import", "file", "t.csv", "--target", "label")["dropped"][0]


@pytest.mark.parametrize("separator", " \t")
def test_rs_table_may_have_no_quotes(bench, separator):
    assert_is_the_clean_table(load_text(bench, FROM_R.replace("first ", "").replace('"', "").replace("_", separator)))


def test_rs_lines_may_end_with_a_separator(bench):
    assert_is_the_clean_table(load_text(bench, FROM_R.replace("\n", "_\n").replace("_", "\t")))


def test_a_note_below_rs_table_is_named_and_no_row_name(bench):
    content = "x\tz\tlabel\n" + "".join(f"r{i}\t{i % 7}\t{i % 5}\t{i % 2}\n" for i in range(200))
    with pytest.warns(TabBenchWarning, match=r"line 202 \('Source: us'\)"):
        assert len(load_text(bench, content + "Source: us\n")) == 200


def test_rs_text_may_hold_commas_and_quotes(bench):
    ds = load_text(bench, '"who" "label"\n"1" "Lee, \\"Al\\" B" "a"\n"2" "Ng, Bo" "b"\n"3" "Ng, Bo" "a"\n')
    assert ds.names.categories == [['Lee, "Al" B', "Ng, Bo"]]


def test_a_separator_at_the_end_of_each_row_gives_no_row_names(bench):
    ds = load_text(bench, "x\tlabel\n1\ta\t\n2\tb\t\n")
    assert (ds.x_cont.tolist(), ds.names.labels) == ([[1], [2]], ["a", "b"])


@pytest.mark.parametrize("rows", ["id,x,label\n1,2,5,a\n2,3,5,b\n", "id;x;label\n1.25;2;5;a\n2.75;3;5;b\n"])
def test_a_further_cell_that_may_be_no_row_name_is_refused(bench, rows):
    with pytest.raises(InputError, match=r"more (cells )?than the header"):
        load_text(bench, rows)


@pytest.mark.parametrize(
    ("target", "feature", "values"), [("Return", "Return.1", [7, 8, 9]), ("return.1", "Return", [1, 2, 3])]
)
@pytest.mark.parametrize("ending", ["csv", "xlsx", "arff"])
def test_a_repeated_name_is_numbered_for_every_option(bench, ending, target, feature, values):
    rows = [["Return"] * 3, [1, 7, 4], [2, 8, 5], [3, 9, 6]]
    lines = [",".join(map(str, row)) + "\n" for row in rows]
    content = {
        "csv": "".join([*lines[:2], lines[0], *lines[2:]]),
        "xlsx": workbook(Notes=[["Read me"]], Data=rows),
        "arff": "@attribute Return real\n" * 3 + "@data\n" + "".join(lines[1:]),
    }[ending]
    ds = load_text(bench, content, target, f".{ending}", drop=["Return.2"], task_type="regression")
    assert (ds.names.columns, ds.x_cont[:, 0].tolist()) == ([feature], values)


def test_garbled_text_suggests_an_encoding(bench):
    content = "면적,가격,y\n1,2,a\n3,4,b\n".encode("cp949")
    with pytest.raises(InputError, match="garbled, give the file's --encoding"):
        load_text(bench, content, "가격")
    with pytest.warns(TabBenchWarning, match="looks garbled.*--encoding"):
        load_text(bench, content, "y")


def test_western_text_is_not_called_garbled(bench):
    path = bench.folder / "t.csv"
    path.write_bytes("Größe,créée,ação,°C\n1,2,3,4\n".encode("cp1252"))
    with warnings.catch_warnings(action="error"):
        assert DelimitedText.read(path, "°C").header == ["Größe", "créée", "ação", "°C"]


@pytest.mark.parametrize("rows", ["'?',1\n?,2\ntin,3\n", "{1 1}\n{0 ?, 1 2}\n{0 tin, 1 3}\n"])
def test_only_arffs_bare_question_mark_is_missing(bench, rows):
    column = read_arff(bench.write("t.arff", "@attribute c {'?',tin}\n@attribute n real\n@data\n" + rows))["c"]
    assert (list(column.cat.categories), column.cat.codes.tolist()) == (["?", "tin"], [0, -1, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARRAY[:-9], "cut, damaged or not a JSON array"),
        ("[[1, 2], [3, 4]]", "item 1 of the array is no JSON object"),
        ("[" * 10**5, "not a JSON array"),
        ('{"x": {"0": 1, "1": 2}, "label": {"0": 0, "1": 1}}', "one JSON object"),
        (f'{{\n"data": {ARRAY}}}', "one JSON object"),
    ],
    ids=["cut", "lists", "deep", "columns", "wrapped"],
)
def test_json_of_another_shape_names_the_cause(bench, content, message):
    with pytest.raises(InputError, match=message):
        load_text(bench, content, suffix=".json")


@pytest.mark.parametrize("place", ["CU999999", "XFD1048576"])
def test_a_far_cell_is_refused_and_another_sheet_can_be_chosen(bench, place):
    book = openpyxl.load_workbook(io.BytesIO(workbook(Notes=[["Read me"]], Data=sheet_rows())))
    book["Notes"][place] = "oops"
    book.save(bench.folder / "far.xlsx")
    assert "stray cell" in bench.refused("import", "file", "far.xlsx", "--target", "label")
    assert bench.json("import", "file", "far.xlsx", "--target", "label", "--sheet", "Data")["n_samples"] == 4


@pytest.mark.parametrize("separator", [",", "  "])
def test_titles_are_named_by_line_and_words(bench, separator):
    bench.write("t.txt", "Sales of the year\n\nDraft\n" + "x,z,label\n1,2,a\n3,4,b\n".replace(",", separator))
    dropped = bench.json("import", "file", "t.txt", "--target", "label")["dropped"]
    assert dropped == ["line 1 ('Sales of the year') above the table", "line 3 ('Draft') above the table"]


def test_rows_keep_the_places_that_pandas_gives_them(bench):
    path = bench.write("t.csv", 'A title\nx,label\n1,a\n\n,\n2,"b\nb"\n3,c\n\nSource: us\n,\nNA\n')
    with pytest.warns(TabBenchWarning, match=r"line 10 \('Source: us'\), line 12 \('NA'\)"):
        labels = read_tables([path], "label", {}, ReadOptions()).frame["label"]
    assert labels.to_dict() == {0: "a", 2: "b\nb", 3: "c"}
    assert labels.to_dict() == pd.read_csv(path, skiprows=1)["label"].dropna().to_dict()


@pytest.mark.parametrize("ending", FILES)
def test_a_damaged_file_is_read_or_refused_in_one_line(bench, capfd, ending):
    rng, whole, refusals = random.Random(0), FILES[ending], []
    for trial in range(12):
        content = bytearray(whole[: rng.randrange(len(whole))] if trial % 3 == 0 else whole)
        for _ in range(trial % 3 * 3):
            content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            load_text(bench, bytes(content), suffix=f".{ending}", name=f"t{trial}")
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert "\n" not in "".join(refusals)
    assert not capfd.readouterr().err
