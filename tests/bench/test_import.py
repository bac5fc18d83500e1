import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import snapshot, table

import tab_bench
from tab_bench.data.import_tasks import PandasTask
from tab_bench.data.tasks import TaskCollection, TaskDescription
from tab_bench.errors import InputError, TabBenchWarning

CLEAN = "größe,city,day,label\n1.5,Köln,2024-01-31,yes\n,Malmö,2024-02-01,no\n-3.25,,2024-03-02,yes\n1000.5,Köln,,no\n"
SEMICOLONS = CLEAN.replace(",", ";")


def load(bench, source, target, name="t", **options):
    return tab_bench.import_table(source, target, name=name, store=bench.store, **options).load_task(bench.paths).ds


def load_text(bench, content, target="label", suffix=".csv", **options):
    path = bench.folder / f"t{suffix}"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load(bench, path, target, **options)


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("t.csv", content)
    return buffer.getvalue()


def assert_is_the_clean_table(ds):
    np.testing.assert_array_equal(ds.x_cont, [[1.5, 19753], [np.nan, 19754], [-3.25, 19784], [1000.5, np.nan]])
    assert (ds.x_cat[:, 0].tolist(), ds.y[:, 0].tolist()) == ([1, 2, 0, 1], [1, 0, 1, 0])
    assert (ds.names.columns, ds.names.categories, ds.names.labels) == (
        ["größe", "city", "day"],
        [["Köln", "Malmö"]],
        ["no", "yes"],
    )


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands": SEMICOLONS.replace(".", ",").replace("1000", "1.000"),
    "quoted thousands": CLEAN.replace("1000.5", '"1,000.5"'),
    "crlf and a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "typographic minus and digits": CLEAN.replace("-3.25", "\N{MINUS SIGN}\N{FULLWIDTH DIGIT THREE}.25"),
    "padding": CLEAN.replace(",", " , "),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales;;;\n;;;\n" + SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("yes\n", "yes\n\n,,,\n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "header case": CLEAN.replace("label", "Label"),
    "missing marks": CLEAN.replace("\n,", "\nNA,").replace(",,", ",?,"),
    "day first": CLEAN.replace("2024-01-31", "31.01.2024")
    .replace("2024-02-01", "01.02.2024")
    .replace("2024-03-02", "02.03.2024"),
    "month first": CLEAN.replace("2024-01-31", "1/31/24")
    .replace("2024-02-01", "2/1/24")
    .replace("2024-03-02", "3/2/24"),
    "compact dates": CLEAN.replace("2024-0", "20240")
    .replace("1-31", "131")
    .replace("2-01", "201")
    .replace("3-02", "302"),
    "wordy dates": CLEAN.replace("2024-01-31", '"Wed, January 31st, 2024"')
    .replace("2024-02-01", "01FEB2024")
    .replace("2024-03-02", "2024-Mar-02 00:00"),
    "repeated header and a note": CLEAN.replace("no\n", "no\n\nPart two\ngröße,city,day,label\n", 1) + "Source: us\n",
    "blanks": CLEAN.replace("\n,", "\n?,").replace(",,", ",NA,").replace(",", " "),
    "aligned with gaps": "Sales\n"
    + "".join("{:>8}  {:8}{:12}{}\n".format(*line.split(",")) for line in CLEAN.splitlines()),
    "aligned with decimal commas": SEMICOLONS.replace(".", ",")
    .replace("\n;", "\n-;")
    .replace(";;", ";?;")
    .replace(";", "   "),
    "wide title": "Sales, region North, 2024, draft\nWhere,,When,\n" + CLEAN,
    "totals, in the second column": "".join(
        f",{line}\n" for line in [*CLEAN.splitlines(), "Total,,,4", "Source: us,,,"]
    ),
    "a short note": CLEAN + "Source: us, 2024\n",
    "joined files": "\ufeff" + CLEAN.replace("no\n", "no\n\ufeffgröße,city,day,label\n", 1),
    "month names": CLEAN.replace("2024-01-31", "31 Jan 2024").replace("2024-02-01", '"February 1, 2024"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(bench, spelling):
    assert_is_the_clean_table(load_text(bench, SPELLINGS[spelling]))


@pytest.mark.parametrize(
    ("suffix", "pack"), [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zip", zipped)]
)
def test_compressed_files(bench, suffix, pack):
    assert_is_the_clean_table(load_text(bench, pack(CLEAN.encode()), suffix=f".csv.{suffix}"))
    with pytest.raises(InputError, match="cut, damaged"):
        load_text(bench, pack(CLEAN.encode())[:-25], suffix=f".csv.{suffix}")


def test_parquet_dataframe_and_pair_agree_with_csv(bench):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])
    frame.to_parquet(bench.folder / "t.parquet")
    assert_is_the_clean_table(load(bench, bench.folder / "t.parquet", "label"))
    assert_is_the_clean_table(load(bench, frame, "label", "frame"))
    assert_is_the_clean_table(load(bench, frame.drop(columns="label"), frame["label"].tolist(), "pair"))


def test_an_array_of_mixed_objects_keeps_its_numbers(bench):
    ds = load(bench, [[1.5, "a"], [None, "b"], [3, "a"]], [0, 1, 0])
    np.testing.assert_array_equal(ds.x_cont[:, 0], [1.5, np.nan, 3])
    assert ds.x_cat[:, 0].tolist() == [1, 2, 1]


def test_rows_without_a_target_are_dropped_and_counted(bench):
    path = bench.write("t.csv", "x,y\n1,10\n2,\n3,9\n4,NA\n5,2\n")
    done = bench.cli("import", "file", path, "--target", "y")
    assert "dropped 2 rows without a target" in done.stderr
    ds = TaskDescription("custom", "t").load_task(bench.paths).ds
    assert (ds.x_cont[:, 0].tolist(), ds.y[:, 0].tolist(), ds.names.labels) == ([1, 3, 5], [2, 1, 0], [2, 9, 10])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["10", "9", "2"], ["2", "9", "10"]),
        (["10", "9", "b"], ["10", "9", "b"]),
        ([1.0, -1.0, 1.0], [-1, 1]),
        ([True, False, True], [False, True]),
        (["uUsP", "UUSp", "None"], ["None", "UUSp", "uUsP"]),
        (pd.Categorical(["low", "high", "low"], ["low", "unused", "high"]), ["low", "high"]),
    ],
)
def test_the_order_of_labels_and_categories(bench, labels, expected):
    ds = load(bench, pd.DataFrame({"x": labels, "y": labels}), "y", categorical=["x"])
    assert ds.names.labels == ds.names.categories[0] == expected
    assert [expected[code] for code in ds.y[:, 0]] == list(labels)


def test_text_that_only_looks_missing_or_numeric_stays(bench):
    ds = load_text(bench, "pool,zip,label\nNone,007,none\nbig,7,low\n", categorical=["zip"])
    assert (ds.names.categories, ds.names.labels) == ([["None", "big"], ["007", "7"]], ["low", "none"])


@pytest.mark.parametrize("cells", ["1 2 3 #DIV/0!", "$1.50 $2 $3 free"])
def test_amounts_do_not_become_categories_in_silence(bench, cells):
    with pytest.warns(TabBenchWarning, match="column 'x' looks numeric"):
        load_text(bench, "x,label\n" + "".join(f"{cell},{i % 2}\n" for i, cell in enumerate(cells.split())))


def test_an_empty_column_is_reported_and_infinity_is_missing(bench):
    with pytest.warns(TabBenchWarning) as caught:
        ds = load_text(bench, "gap,x,label\n,inf,a\n,1,b\n")
    assert [str(w.message)[10:30] for w in caught] == ["column 'x' has 1 val", "no values in 'gap'. "]
    np.testing.assert_array_equal(ds.x_cont, [[np.nan, np.nan], [np.nan, 1]])


@pytest.mark.parametrize(
    ("y", "n_classes"),
    [(np.arange(60) % 3, 3), (np.arange(60), 0), (np.arange(60) % 3 + 0.5, 0), (np.arange(60) % 2 + 0.5, 2)],
)
def test_the_task_type_is_guessed(bench, y, n_classes):
    assert load(bench, np.ones((60, 1)), y).get_n_classes() == n_classes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,label\n", "no rows"),
        ("x,label\n" + "word,a\n" * 30 + "a\0b,b\n", "NUL"),
        ("x,lable\n1,a\n2,b\n", "nearest is 'lable'"),
        ("x,label\n1,a\n2,a\n", "one class"),
        ("label\na\nb\n", "no column besides the target"),
        ("x,Label,LABEL\n1,a,a\n2,b,b\n", "2 columns are called 'label'"),
        ("x,label\n1,a\n2,b,c\n3,a\n", "row 2 has more cells"),
        ('x,label\n1,a\n2,"b\n3,a\n', "do not form a table"),
        ("x,y,z\n1,a,0\n2,Label,1\n3,b,0\n4,a,1\n", "unknown column 'label'"),
        ("x,label\n24-01-02,a\n24-01-03,b\n", "dmy or ymd"),
        ("x,label\n0000-00-00,a\n" + "".join(f"2024-01-{i:02},{i % 2}\n" for i in range(1, 20)), "also '0000-00-00'"),
        ("x,label\n" + "".join(f"{i},{i + 0.5 if i % 4 else 'unknown'}\n" for i in range(40)), "also 'unknown'"),
        ("1,2,0\n3,4,1\n", "--no-header"),
        ("x z label\n1 2 a\n30 b\n4 5 a\n666 7 b\n", "line 3 has 2 fields"),
        ("a,b,c,label\n" + "".join(f"{i},{i},{i},{i % 2}\n-999,-999,-999,0\n" for i in range(9)), "--na-values -999"),
        ('x,label\n"1,234",a\n5,b\n', "--decimal"),
        ("x,label\n01/02/2024,a\n03/02/2024,b\n", "--date-order"),
        ("x,label\n12 kg,a\n" + "".join(f"{i},{'ab'[i % 2]}\n" for i in range(30)), "also '12 kg'"),
        ("x,label\n" + "".join(f"{i},id{i}\n" for i in range(200)), "200 classes in 200 rows"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(bench, content, message):
    with pytest.raises(InputError, match=message):
        load_text(bench, content)
    assert not bench.store.exists()


def test_flags_settle_what_is_in_doubt(bench):
    bench.write("raw data.txt", '7:"1,234":01/02/2024:NA:x:3\n8:5:03/02/2024:-9:y:4\n')
    flags = ["--no-header", "--separator", ":", "--decimal", ".", "--date-order", "dmy", "--na-values", "-9", "gap"]
    flags += ["--categorical", "0", "--drop", "4", "--task-type", "regression", "--source", "lab"]
    flags += ["--encoding", "cp1250"]
    row = bench.json("import", "file", "raw data.txt", "--target", "5", *flags)
    assert (
        row.items()
        >= {
            "task": "lab/raw data",
            "task_type": "regression",
            "n_samples": 2,
            "n_cont": 2,
            "n_cat": 2,
            "n_classes": 0,
            "n_missing": 1,
        }.items()
    )
    ds = TaskDescription("lab", "raw data").load_task(bench.paths).ds
    assert (ds.x_cont.tolist(), ds.names.categories) == ([[1234, 19754], [5, 19756]], [[7, 8], ["NA"]])


def test_an_index_imports_all_of_its_tables_or_none(bench):
    (bench.folder / "data").mkdir()
    table("multiclass").to_csv(bench.folder / "data/a.csv.gz", index=False)
    table("multiclass").to_parquet(bench.folder / "data/b.parquet")
    good = "Name;File;Target;Task_Type;notes\nfirst;a.csv.gz;y;Multiclass;x\n\nsecond;b.parquet;y;regression;\n"
    bench.write("data/index.csv", good + "third;a.csv.gz;why;binary;\n")
    assert "line 5" in bench.refused("import", "index", "data/index.csv")
    bench.write("data/index.csv", good)
    rows = bench.json("import", "index", "data/index.csv", "--collection", "mine")
    assert [(row["task"], row["n_classes"]) for row in rows] == [("custom/first", 3), ("custom/second", 0)]
    before = snapshot(bench.store)
    bench.cli("import", "index", "data/index.csv", "--collection", "mine")
    assert snapshot(bench.store) == before
    tab_bench.import_table(table(), "y", name="a", collection="mine", store=bench.store)
    assert [d.task_name for d in TaskCollection.from_name("mine", bench.paths).task_descs] == ["first", "second", "a"]


def test_pandas_task_follows_pytabkits_steps():
    x = pd.DataFrame({"n": [1, 1, np.nan, 4, 5, 6], "code": [3, 3, 1, np.nan, 2, 2]})
    task = PandasTask(x, pd.Series([1.0, 2, 3, 4, 5, 9]), [False, True], "regression", {"origin": "test"})
    task.remove_missing_cont()
    task.deduplicate()
    task.subsample(3)
    task.normalize_regression_y()
    made = task.get_task(TaskDescription("a", "b"))
    assert made.ds.x_cont[:, 0].tolist() == np.array([1, 4, 5, 6])[np.random.default_rng(0).permutation(4)[:3]].tolist()
    assert (made.ds.y.mean(), made.ds.y.std()) == pytest.approx((0, 1), abs=1e-6)
    assert made.task_info.more_info_dict == {"origin": "test"}


def test_pandas_task_makes_no_class_of_a_missing_label():
    task = PandasTask(pd.DataFrame({"x": [1.5, 2.5, 3.5]}), pd.Series(["a", None, "b"]), [False], "classification")
    with pytest.warns(TabBenchWarning, match="1 row without a target"):
        ds = task.get_task(TaskDescription("a", "b")).ds
    assert (ds.x_cont[:, 0].tolist(), ds.y[:, 0].tolist()) == ([1.5, 3.5], [0, 1])


def test_levels_in_a_file_that_differ_only_in_case_stay_apart(bench):
    ds = load_text(bench, "x,label\nuUsP,a\nUUSp,A\n")
    assert (ds.names.categories, ds.names.labels) == ([["UUSp", "uUsP"]], ["A", "a"])


def test_decimal_commas_are_found_from_whole_columns(bench):
    lists = load_text(bench, "sizes\tlabel\n38,40\t1.100\nS,M\t2.107\nL\t3.114\n")
    np.testing.assert_allclose(lists.y[:, 0], [1.1, 2.107, 3.114])
    late = load_text(bench, "price;x;label\n" + "1.200;1;a\n" * 150 + "950;2,5;b\n", replace=True)
    assert late.x_cont[[0, -1]].tolist() == [[1200, 1], [950, 2.5]]


def test_codes_that_are_equal_as_numbers_stay_apart(bench):
    ds = load_text(bench, "x,label\n1,250.1\n2,250.10\n3,250.2\n", task_type="classification")
    assert ds.names.labels == ["250.1", "250.10", "250.2"]


def test_two_digit_years_do_not_depend_on_today(bench):
    ds = load_text(bench, "x,label\n31/12/69,a\n1 Jan 68,b\n")
    assert ds.x_cont[:, 0].tolist() == [-1, (pd.Timestamp("1968-01-01") - pd.Timestamp("1970-01-01")).days]


def test_a_sparse_first_row_is_data_and_stray_quotes_warn(bench):
    bench.write("t.csv", "A title\n,,1\n2,3,0\n4,5,1\n")
    assert bench.json("import", "file", "t.csv", "--no-header", "--target", "2")["n_samples"] == 3
    with pytest.warns(TabBenchWarning, match="quote left open"):
        load_text(bench, 'x,size,label\n1,"big,a\n2,small,b\n3,"big,a\n4,small,b\n', name="quotes")


def test_numbers_held_as_text_in_a_typed_table_are_numbers(bench):
    frame = pd.DataFrame(
        {"marked": ["1", "?", "3"], "mixed": [1.5, "?", 2], "zip": ["007", "7", "10"], "n": [1, -999, 3]}
    )
    ds = load(bench, frame, ["0.5", "1.5", "2.5"])
    np.testing.assert_array_equal(ds.x_cont, [[1, 1.5, 1], [np.nan, np.nan, -999], [3, 2, 3]])
    assert (ds.names.x_cat, ds.y[:, 0].tolist()) == (["zip"], [0.5, 1.5, 2.5])
    frame.drop(columns="mixed").assign(y=["a", "b", "a"]).set_index("y").to_parquet(
        bench.folder / "p.parquet.gzip", compression="gzip"
    )
    row = bench.json("import", "file", "p.parquet.gzip", "--target", "y", "--na-values", "-999", "?")
    assert (row["task"], row["n_cont"], row["n_missing"]) == ("custom/p", 2, 2)


def test_slips_with_x_and_y_are_pointed_out(bench):
    frame = table()
    with pytest.warns(TabBenchWarning, match="X holds the target 'y' too"):
        assert "y" not in load(bench, frame, frame["y"]).names.columns
    with pytest.warns(TabBenchWarning, match="same index in another order"):
        load(bench, frame.drop(columns="y"), frame["y"][::-1], "reversed")
    masked = load(bench, np.ma.masked_equal([[1.0], [-9.0], [3.0]], -9), [0, 1, np.inf], "masked")
    np.testing.assert_array_equal(masked.x_cont, [[1], [np.nan]])
