import re

import pytest
from helpers import ROOT
from surface import NAMES, PROMISED, surface


@pytest.mark.xdist_group("release")
def test_no_name_argument_flag_or_key_has_gone(tmp_path):
    promised, now = set(PROMISED.read_text().splitlines()), surface(tmp_path)
    assert sorted(promised - now) == [], "programs may rely on these"
    assert sorted(now - promised) == [], "if these are meant to stay for good, run tests/release/surface.py"


def test_the_manual_lists_every_public_name():
    words = set(re.findall(r"\w+", "".join((ROOT / f"docs/{page}.md").read_text() for page in ("python", "abxpy"))))
    assert {entry.partition(":")[0] for names in NAMES.values() for entry in names.split()} <= words
