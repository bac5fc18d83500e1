"""The manual's examples run, its commands and specs are accepted, and its links lead somewhere."""

import re
import shlex

import pytest
from helpers import ROOT, table

from tab_bench.cli import abxpy
from tab_bench.cli.main import build_parser
from tab_bench.spec import Spec

PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
SHOWN_BY_PYTHON = {
    "README.md": "on new rows",
    "docs/data.md": "colour",
    "docs/models.md": "on new rows",
    "docs/python.md": "on new rows",
    "docs/tuning.md": "blend",
    "docs/racing.md": "better",
    "docs/own-model.md": "mine",
    "docs/abx.md": "better: first",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("tab-bench ", "abx-"))]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_runs(bench, page):
    table().rename(columns={"y": "churned"}).to_csv(bench.folder / "churn.csv", index=False)
    done = bench.script(
        bench.write("page.py", "\n".join(blocks(page, "python"))), env={"TAB_BENCH_DATA_BASE_FOLDER": ""}
    )
    assert "failed" not in done.stderr
    assert SHOWN_BY_PYTHON[page] in done.stdout.lower()


def test_the_first_commands_give_a_leaderboard(bench):
    table().rename(columns={"y": "churned"}).to_csv(bench.folder / "churn.csv", index=False)
    said = {
        name: bench.cli(name, *words, *["--workers", 0] * (name in ("run", "race"))).stdout
        for _, name, *words in commands("README.md")
        if name != "abx"
    }
    assert "ranks first" in said["leaderboard"] or "is better" in said["leaderboard"]
    assert (bench.store / "plots/index.html").exists()


def test_every_command_and_spec_is_accepted(tmp_path):
    lines = [words for page in PAGES for words in commands(page)]
    for program, *words in lines:
        parser = build_parser() if program == "tab-bench" else getattr(abxpy, f"{program[4:]}_parser")()
        assert parser.parse(words).handler
    specs = [text for page in PAGES for text in blocks(page, "yaml") if "algs:" in text]
    for text in specs:
        (tmp_path / "spec.yaml").write_text(text)
        assert Spec.read(tmp_path / "spec.yaml").algs
    assert len(lines) > 30 and len(specs) > 3


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
