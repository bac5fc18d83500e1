"""Excel, ARFF and JSON Lines give the arrays of the same CSV, and large or endless files are safe."""

import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_import import CLEAN, assert_is_the_clean_table, load, load_text

from tab_bench.errors import InputError, TabBenchWarning
from tab_bench.importers.arff import read_arff

HEADER = """% A comment
@RELATION sales
@attribute 'größe' REAL
@attribute city{Köln, 'Malmö', unused} % another
@attribute day date "dd.MM.yyyy"
@attribute label {no,yes}
@data
"""
ARFF = (
    HEADER + "1.5,Köln,31.01.2024,yes\n?, 'Malmö' ,01.02.2024,no,{3}\n%\n-3.25\t?\t02.03.2024\tyes\n1000.5,Köln,?,no\n"
)
SPARSE = HEADER + (
    "{0 1.5, 2 31.01.2024, 3 yes}\n{0 ?,1 'Malmö',2 01.02.2024}\n{0 -3.25, 1 ?, 2 02.03.2024, 3 yes}\n{0 1000.5, 2 ?}\n"
)
LINES = pd.read_csv(io.StringIO(CLEAN)).to_json(orient="records", lines=True)


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def sheet_rows():
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).astype(object)
    return [["Sales"], [], *([None, *row] for row in [frame.columns, *frame.where(frame.notna(), None).to_numpy()])]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("suffix", ["arff", "sparse_arff", "jsonl", "xlsx", "parquet"])
def test_each_format_gives_the_same_arrays(bench, suffix, is_packed):
    content = {
        "arff": ARFF.encode("cp1252"),
        "sparse_arff": SPARSE.encode(),
        "jsonl": LINES.encode(),
        "xlsx": workbook(Notes=[["Read me"]], Data=sheet_rows()),
        "parquet": pd.read_csv(io.StringIO(CLEAN)).to_parquet(),
    }[suffix]
    ds = load_text(bench, gzip.compress(content) if is_packed else content, suffix=f".{suffix}{'.gz' * is_packed}")
    assert_is_the_clean_table(ds)
    assert ds.names.dates == ["day"]


def test_a_sheet_is_chosen_by_name_where_several_could_be_meant(bench):
    content = workbook(Old=[["x", "label"], [1, "a"], [2, "b"]], New=sheet_rows())
    with pytest.raises(InputError, match=r"Old, New could each hold the table\. Choose one with --sheet"):
        load_text(bench, content, suffix=".xlsx")
    assert_is_the_clean_table(load_text(bench, content, suffix=".xlsx", sheet="New"))


@given(
    st.lists(st.text("ab ,'\"\\%{}\t?é", min_size=2, max_size=6), min_size=1, max_size=4, unique=True), st.booleans()
)
def test_arff_keeps_quoted_levels_in_their_declared_order(tmp_path_factory, levels, is_sparse):
    quoted = ["'" + level.replace("\\", "\\\\").replace("'", "\\'") + "'" for level in levels]
    rows = [f"{{0 {value}, 1 1}}" if is_sparse else f"{value},1" for value in reversed(quoted)]
    path = tmp_path_factory.getbasetemp() / "levels.arff"
    path.write_text("\n".join([f"@attribute c {{{','.join(quoted)}}}", "@attribute n numeric", "@data", *rows]))
    column = read_arff(path)["c"]
    assert (list(column.cat.categories), list(column)) == (levels, levels[::-1])


def test_nested_objects_become_columns_and_times_of_day_numbers(bench):
    lines = [
        {"at": "6:00 pm", "size": {"w": 1, "h": 2}, "label": "a"},
        {"label": "b", "at": "06.00.00", "size": {"w": 3}},
    ]
    ds = load_text(bench, "\n".join(map(json.dumps, lines)), suffix=".jsonl")
    assert ds.names.columns == ["at", "size.w", "size.h"]
    np.testing.assert_array_equal(ds.x_cont, [[0.75, 1, 2], [0.25, 3, np.nan]])


def test_numeric_overrides_the_guess(bench):
    content = "x,code,label\nn.d.,20240101,a\n" + "".join(f"{i},20240102,b\n" for i in range(30))
    ds = load_text(bench, content, numeric=["x", "code"])
    np.testing.assert_array_equal(ds.to_df()[:2], [[np.nan, 20240101], [0, 20240102]])


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        ("arff", ARFF[:-4], "data row 4 has 3 values"),
        ("arff", ARFF.replace("1.5,Köln", "1.5,Bonn"), "'city': it is declared as nominal, but holds 'Bonn'"),
        ("arff", ARFF.replace("1.5,", "big,"), "declared as numeric, but holds 'big'"),
        ("arff", SPARSE[:-3], "data row 4 is cut"),
        ("arff", SPARSE.replace("3 yes", "9 yes"), "attribute 9"),
        ("arff", CLEAN, "not ARFF"),
        ("jsonl", LINES[:-5], "line 4 is no JSON object"),
        ("jsonl", '{"a":' * 30 + "1" + "}" * 30, "nested over 20 deep"),
        ("jsonl", '{"a":' + "[" * 10**5, "nested too deeply"),
        ("jsonl", '{"a": [1], "label": 0}\n{"a": [2], "label": 1}', "hold lists"),
        ("xlsx", workbook(a=sheet_rows())[:-30], "cut, damaged"),
        ("xls", b"\xd0\xcf\x11\xe0", "cut, damaged or not a workbook"),
        ("csv", ",".join(["label", *"x" * 200_000]) + "\n" + "1," * 200_000 + "1\n", "the limit is 200,000"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_a_bad_file_names_the_cause_and_stores_nothing(bench, suffix, content, message):
    with pytest.raises(InputError, match=message):
        load_text(bench, content, suffix=f".{suffix}")
    assert not bench.store.exists()


def test_a_file_of_many_blocks_reads_like_a_small_one(bench):
    codes = ["007"] * 280_000 + ["x", "Köln"] * 20_000  # more rows than pandas types at once
    text = "A title\r\ncode,n,label\r\n" + "".join(f"{code},1,{i % 2}\r\n" for i, code in enumerate(codes))
    for encoding in ("cp1252", "utf-16", "utf-8-sig"):
        ds = load_text(bench, text.encode(encoding), name=encoding)
        assert (ds.names.categories, len(ds)) == ([["007", "Köln", "x"]], len(codes))


def test_files_past_the_limits_are_refused_under_a_cap_on_memory_and_time(bench):
    (bench.folder / "rows.csv.gz").write_bytes(gzip.compress(b"x,y\n") + gzip.compress(b"1,2\n" * 2**22) * 1000)
    with open(bench.folder / "huge.csv", "wb") as file:
        file.truncate(21 * 10**9)
    (bench.folder / "line.csv.gz").write_bytes(gzip.compress(b"1" * 2**20) * 300)
    with zipfile.ZipFile(bench.folder / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" ")
        archive.filelist[0].file_size = 4 * 10**9
    names = "".join(f"@attribute a{j} numeric\n" for j in range(100_000))
    bench.write("cells.arff", f"{names}@attribute y numeric\n@data\n" + "{}\n" * 30_000)
    wide, parts = pyarrow.table({str(j): pyarrow.nulls(10**6) for j in range(21)}), []
    pyarrow.parquet.write_table(wide, io.BytesIO(), metadata_collector=parts)
    pyarrow.parquet.write_metadata(wide.schema, bench.folder / "cells.parquet", metadata_collector=parts * 100)
    program = """
import resource, sys, tab_bench, pandas, pyarrow.parquet, psutil
cap = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for name in sys.argv[1:]:
    try:
        tab_bench.import_table(name, "y")
    except tab_bench.InputError as error:
        print(error)
"""
    files = ["rows.csv.gz", "huge.csv", "line.csv.gz", "book.xlsx", "cells.arff", "cells.parquet"]
    lines = bench.python("-c", program, *files).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines if "limit" in line] == files
    assert not bench.store.exists()


def test_a_dry_run_says_what_it_understood_and_stores_nothing(bench):
    bench.write("t.csv", CLEAN.replace("\n", ",x\n") + "1,Köln,,,x\nSource: us\n")
    text = bench.cli("import", "file", "t.csv", "--target", "label", "--drop", "x", "--dry-run").stdout
    assert text.splitlines()[2].split()[:4] == ["custom/t", "classification", "random-split", "4"]
    assert text.splitlines()[4:10] == [
        "Target: label, with the classes no, yes",
        "Positive class: yes",
        "Numeric: größe",
        "Dates and times: day",
        "Categorical: city (2 levels)",
        "Dropped: a note in data row 6 ('Source: us'), the column x, 1 row without a target (data row 5)",
    ]
    assert not bench.store.exists()


def test_an_index_may_be_a_workbook_and_dates_in_a_frame_may_be_text(bench):
    bench.write("t.csv", CLEAN)
    rows = [["My tables"], ["Name", "File", "Target", "Task_Type", "Licence"], ["a", "t.csv", "label", None, "CC0"]]
    (bench.folder / "index.xlsx").write_bytes(workbook(Tables=rows))
    assert bench.json("import", "index", "index.xlsx")[0]["licence"] == "CC0"
    assert_is_the_clean_table(load(bench, pd.read_csv(io.StringIO(CLEAN)), "label"))


@pytest.mark.parametrize(
    ("encoding", "levels"), [("utf-8", ["✓", "✗"]), ("utf-8-sig", [">50K", "≤50K"]), ("cp1252", ["°C", "€"])]
)
def test_symbols_are_decoded_as_they_were_written(bench, encoding, levels):
    content = "x,label\n" + "".join(f"{i},{levels[i % 2]}\n" for i in range(40))
    assert load_text(bench, content.encode(encoding)).names.labels == levels


@pytest.mark.parametrize(
    ("cell", "options", "days"),
    [
        ("70/01/03", {"date_order": "ymd"}, 2),
        ("Sat Jan  3 12:00:00 1970", {}, 2.5),
        ("19700103 06:00", {}, 2.25),
        ('"January 3, 1970 at 06:00 PM"', {}, 2.75),
        ("13.01.1970 12.00", {}, 12.5),
    ],
)
def test_further_spellings_of_dates(bench, cell, options, days):
    assert load_text(bench, f"x,label\n{cell},a\n{cell},b\n", **options).x_cont.tolist() == [[days]] * 2


@pytest.mark.parametrize(("cell", "options"), [("28/03/2024", {"date_order": "mdy"}), ("1.5", {"decimal": ","})])
def test_an_option_that_contradicts_the_cells_is_refused(bench, cell, options):
    with pytest.raises(InputError, match="does not fit --"):
        load_text(bench, f"x;label\n{cell};a\n{cell};b\n", **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label,x,z\na,1,2\nb,3\nb,4,5\n", "fewer cells than the header, so their last ones are missing: 3"),
        ("label,x,z\na,1,2\nb,4,5\nb,3", r"too short: line 4 \('b 3'\)"),
        ("label\tlist\tx\na\t1,0\t2.037\nb\t2,1\t3.111\n", "'2.037' is read as thousands"),
        ("label,x\na,2024-01-15 13:05 Mars\nb,2024-01-16 13:05 Mars\n", "looks like dates"),
        ("label,x\n" + "a,0\nb,1\n" * 20 + "a,oops\n", "'oops' make it categorical"),
    ],
)
def test_what_may_be_misread_gets_a_warning(bench, content, message):
    with pytest.warns(TabBenchWarning, match=message):
        load_text(bench, content)


def test_wide_gaps_marks_among_classes_and_odd_json_are_read(bench):
    ds = load_text(bench, "x,name,label\n1,Al  Bo,0\n2,Cy  Do,-\n3,Ed  Fo,1\n", task_type="classification")
    assert (ds.names.labels, ds.names.categories) == ([0, 1], [["Al  Bo", "Ed  Fo"]])
    lines = '{"x": 1%s, "t": "\\ud83d!", "label": 0}\n{"x": 2, "t": "b", "label": 1}' % ("0" * 400)
    assert load_text(bench, lines, suffix=".jsonl", name="j").names.categories == [["?!", "b"]]


def test_a_large_file_in_two_encodings_is_refused(bench):
    rows = "".join(f"{i},Zürich,{i % 2}\n" for i in range(300_000))
    with pytest.raises(InputError, match="parts of it are in UTF-8, and others are not"):
        load_text(bench, f"a,town,label\n{rows}".encode() + "1,Genève,0\n".encode("cp1252"))


LARGE = "a,town,label\n" + "".join(f"{i},Bad Ems,{i % 2}\n" for i in range(200_000))


@pytest.mark.parametrize("last", ['7, "Ems, Bad", 0\n', '7,"Ems, Bad",0\n NA,"Ems, Bad",1\n'])
def test_padding_is_skipped_wherever_a_large_file_has_it(bench, last):
    assert load_text(bench, LARGE + last).names.categories == [["Bad Ems", "Ems, Bad"]]


def test_a_nul_at_the_end_of_a_large_file_is_refused(bench):
    with pytest.raises(InputError, match="holds a NUL"):
        load_text(bench, LARGE + "7,Bad\0Ems,0\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_large_file_of_wide_characters_is_decoded_whole(bench, encoding, shift):
    level = "😀" * 500
    text = f"{'a' * (1 + shift)},label\n" + "".join(f"{level},{i % 2}\n" for i in range(1200))
    with pytest.warns(TabBenchWarning):
        assert load_text(bench, text.encode(encoding)).names.categories == [[level]]


@pytest.mark.parametrize(
    ("encoding", "levels"),
    [
        ("cp1250", ["Plzeň", "Łódź"]),
        ("Windows-1251", ["да", "нет"]),
        ("shift_jis", ["ソ", "表"]),  # each ends in the byte of a backslash
        ("utf-16-le", ["✓", "✗"]),
    ],
)
@pytest.mark.parametrize(
    ("suffix", "layout"),
    [
        (".csv", "x;label\n1;{0}\n2;{1}\n"),
        (".txt", "x  label\n1  {0}\n2  {1}\n"),
        (".arff", "@relation r\n@attribute x real\n@attribute label {{{0},{1}}}\n@data\n1,{0}\n2,{1}\n"),
        (".jsonl", '{{"x": 1, "label": "{0}"}}\n{{"x": 2, "label": "{1}"}}\n'),
    ],
)
def test_a_given_encoding_replaces_the_guess(bench, encoding, levels, suffix, layout):
    content = layout.format(*levels).encode(encoding)
    assert load_text(bench, content, suffix=suffix, encoding=encoding).names.labels == levels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_a_byte_order_mark_is_no_text_in_a_given_encoding(bench, encoding):
    assert_is_the_clean_table(load_text(bench, f"\ufeff{CLEAN}".encode(encoding), encoding=encoding))


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("utf-8", "not text in utf-8. Give another --encoding"),
        ("utf-16", "not text in utf-16"),
        *((name, "--encoding takes a name") for name in ("klingon", "hex", "", 1252)),
    ],
)
def test_an_encoding_that_does_not_fit_is_refused(bench, encoding, message):
    with pytest.raises(InputError, match=message):
        load_text(bench, CLEAN.encode("cp1252"), encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["BMI", "MZ", "ID3", "charset=koi8-r"])
def test_a_name_that_starts_like_another_format_is_a_name(bench, encoding, name):
    ds = load_text(bench, f"{name},label\n1,Köln\n2,Malmö\n".encode(encoding))
    assert (ds.names.columns, ds.names.labels) == ([name], ["Köln", "Malmö"])


def test_a_large_file_in_given_utf8_is_read_or_refused_like_a_small_one(bench):
    content = ("\ufeffa,town,label\n" + "".join(f'{i % 7}, "Zürich, CH",{i % 2}\n' for i in range(300_000))).encode()
    names = load_text(bench, content, encoding="utf-8").names
    assert (names.columns, names.categories) == (["a", "town"], [["Zürich, CH"]])
    with pytest.raises(InputError, match=r"not text in utf-8\. Give another --encoding"):
        load_text(bench, content + "1,Genève,0\n".encode("cp1252"), name="mixed", encoding="utf-8")
