"""OpenML and UCI, against servers that stall, cut and refuse."""

import shutil

import numpy as np
import pytest
from fake_servers import API, Handler, add_openml, add_suite, add_uci, rows, serving
from helpers import ROOT

import tab_bench
from tab_bench.data.tasks import TaskCollection, TaskDescription

OVERLOADED = (412, b'{"error":{"code":"107","message":"Database connection error."}}')


@pytest.fixture
def server():
    with serving(Handler) as server:
        server.routes, server.faults, server.log = {}, {}, []
        add_openml(server, 1, "one", rows())
        add_uci(server, 1, rows())
        server.flags = ["--server", server.url, "--retries", "1", "--timeout", "1"]
        yield server


def stored(bench, name):
    return TaskDescription(*name.split("/")).load_task(bench.paths)


def assert_is_whole(task):
    np.testing.assert_array_equal(task.ds.x_cont[:, 0], rows()["x"].astype("float32"))
    assert (task.ds.names.columns, task.ds.y[:, 0].tolist()) == (["x", "code"], rows()["y"].astype("float32").tolist())


@pytest.mark.parametrize("absent", ["/1.pq", "/1.arff", f"{API}/data/features/1"])
def test_each_format_is_the_others_fallback(bench, server, absent):
    del server.routes[absent]
    (row,) = bench.json("import", "openml", "--task", "1", *server.flags)
    assert (row["citation"], row["version"], row["licence"]) == (f"{server.url}/d/1", "2", "CC0")
    assert_is_whole(task := stored(bench, "openml/one"))
    assert list(map(str, task.ds.names.categories[0])) == ["10", "2"]


def test_official_splits_are_the_servers_folds(bench, server):
    tab_bench.import_openml(tasks=1, server=server.url, store=bench.store)
    split = bench.json("export", "splits", "one", "--split-type", "official-split", "--split", "3", "--folds", "2")
    assert split["test"] == list(range(3, 40, 4))
    assert sorted([*split["test"], *split["folds"][0]["train"], *split["folds"][0]["val"]]) == list(range(40))
    assert bench.json("run", "--algs", "constant", "--split-type", "official-split", "--workers", "0")["done"] == 4
    assert "has 4 official splits" in bench.refused(
        "export", "splits", "one", "--split-type", "official-split", "--split", "4"
    )


@pytest.mark.parametrize(
    "fault", ["stall", "cut", OVERLOADED, (429, b""), (503, b"<html>Busy</html>"), b"No database."]
)
def test_a_passing_fault_is_tried_again(bench, server, fault):
    server.faults[f"{API}/data/1"] = [fault]
    bench.cli("import", "openml", "--dataset", "1", *server.flags)
    assert_is_whole(stored(bench, "openml/one"))


@pytest.mark.parametrize(
    ("fault", "n_tries", "message"),
    [
        ("stall", 2, "no answer for 1 s"),
        (OVERLOADED, 2, "(code 107)"),
        ((412, b'{"error":{"code":"111","message":"Unknown dataset"}}'), 1, "Unknown dataset (code 111)"),
        ((412, b"<oml:error><oml:code>112</oml:code><oml:message>No access</oml:message></oml:error>"), 1, "No access"),
        ((404, b'{"title": "Not Found", "detail": "No dataset with id 1.", "code": "111"}'), 1, "No dataset with id 1"),
        (b'{"other": []}', 1, "not as documented"),
    ],
)
def test_a_lasting_fault_ends_in_one_line(bench, server, fault, n_tries, message):
    server.faults[f"{API}/data/1"] = [fault] * 9
    assert message in bench.refused("import", "openml", "--dataset", "1", *server.flags)
    assert len(server.log) == n_tries


@pytest.mark.parametrize(
    ("command", "paths", "spoil", "message"),
    [
        (["openml", "--task"], ["/1.arff", "/1.pq"], lambda body: "cut", "cut or damaged"),
        (["openml", "--task"], ["/1.arff", "/1.pq"], lambda body: body[:200] + b"7" + body[201:], "checksum"),
        (["openml", "--task"], ["/1.splits"], lambda body: body[: body.rindex(b"TRAIN")], "splits is cut"),
        (["uci"], ["/1.csv"], lambda body: b"".join(body.splitlines(True)[:-1]), "39 of its 40 rows"),
        (["uci"], ["/1.csv"], lambda body: body[:-2], "is cut"),
        (["uci"], ["/1.csv"], lambda body: b"<html>Sorry</html>", "no table"),
    ],
)
def test_a_cut_or_corrupt_download_never_becomes_a_task(bench, server, command, paths, spoil, message):
    server.faults |= {path: [spoil(server.routes[path])] for path in paths}
    assert message in bench.refused("import", *command, "1", *server.flags, "--retries", "0")


def test_one_failure_spares_the_rest_and_a_second_call_fetches_only_that(bench, server):
    add_openml(server, 2, "../two", rows(seed=2)), add_openml(server, 3, "one", rows(seed=3))
    add_suite(server, 7, ["1", "2", "3"])
    server.faults[f"{API}/task/2"] = [(404, b"")]
    command = ["import", "openml", "--suite", "7", "--collection", "all", *server.flags]
    assert [row["task"] for row in bench.json(*command, code=1)] == ["openml/one", "openml/one-3"]
    server.log.clear()
    assert [row["task"] for row in bench.json(*command)] == ["openml/one", "openml/_two", "openml/one-3"]
    assert [path for path in server.log if "2" not in path] == [f"{API}/study/7"]
    assert len(TaskCollection.from_name("all", bench.paths).task_descs) == 3


def test_uci_keeps_its_downloads(bench, server):
    assert bench.json("import", "uci", "1", "--dry-run", *server.flags)[0]["n_cat"] == 1
    assert not bench.store.exists()
    tab_bench.import_uci(1, server=server.url, store=bench.store)
    assert (bench.store / "uci_download/1/data.csv").read_bytes() == server.routes["/1.csv"]
    shutil.rmtree(bench.store / "tasks")
    server.routes.clear()
    assert bench.json("import", "uci", "1", *server.flags)[0]["licence"] == "CC BY 4.0"
    assert_is_whole(stored(bench, "uci/Set 1"))


def test_a_known_suite_follows_its_filters_and_steps(bench, server):
    large = rows(1200)
    for number, name, frame in ((2, "abalone", large), (361011, "large", large), (4, "large", rows(1200, 1))):
        add_openml(server, number, name, frame)
    add_suite(server, 269, ["1", "2", "361254"]), add_suite(server, 353, "4")
    script = [ROOT / "scripts/download_data.py", "meta-test-reg", "--server", server.url]
    assert "1 tasks, 3 left out" in bench.python(*script).stdout
    assert TaskCollection.from_name("meta-test-reg", bench.paths).task_descs == [TaskDescription("openml-reg", "large")]
    y = large.dropna()["y"]
    np.testing.assert_allclose(stored(bench, "openml-reg/large").ds.y[:, 0], (y - y.mean()) / y.std(ddof=0), atol=1e-6)
    server.log.clear()
    assert len(tab_bench.import_suite("meta-test-reg", server=server.url, store=bench.store).left_out) == 3
    assert server.log == [f"{API}/study/269", f"{API}/study/353"]


@pytest.mark.parametrize(("option", "value"), [("task_type", "regresion"), ("date_order", "dym")])
def test_a_bad_option_is_refused_before_any_download(bench, server, option, value):
    with pytest.raises(tab_bench.InputError, match=value):
        tab_bench.import_uci(1, store=bench.store, server=server.url, **{option: value})
    assert value in bench.refused("import", "uci", 1, *server.flags, f"--{option.replace('_', '-')}", value)
    assert server.log == []
