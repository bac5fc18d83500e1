"""What the code imports is what an install brings."""

import re
import sys
import tomllib

from helpers import ROOT

BROUGHT_BY = {
    "huggingface_hub": "tabicl",
    "sdm": "structured-data-models",
    "python_calamine": "python-calamine",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
OURS = ("tab_bench", "tab_models")


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    declared = {re.match(r"[\w-]+", line)[0].lower() for line in project["dependencies"] + extras}
    source = "\n".join(path.read_text() for package in OURS for path in (ROOT / package).rglob("*.py"))
    found = re.findall(
        r"^ *(?:import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$|from (\w+)[\w.]* import )", source, re.MULTILINE
    )
    imported = {"".join(names) for names in found} - {*sys.stdlib_module_names, *OURS}
    assert "dill" in imported
    assert {BROUGHT_BY.get(name, name).lower() for name in imported} - declared == set()
