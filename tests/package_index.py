"""A package index in a folder, with wheels that are made in no time.

The wheels of what a worker needs are empty. They lead to links to our own copies of just those libraries.
"""

import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tab_bench.run.environments import WORKER_NEEDS

NEEDS = [Requirement(need).name for need in WORKER_NEEDS]


class Index:
    def __init__(self, folder):
        self.folder, self.url = folder, folder.as_uri()
        folder.mkdir(exist_ok=True)

    def add(self, name, version, files=None, requires=()):
        stem = f"{name.replace('-', '_')}-{version}"
        about = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        files = {
            **(files or {}),
            f"{stem}.dist-info/METADATA": "\n".join(about),
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        }
        files[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{stem}.dist-info/RECORD"])
        wheel = self.folder / name / f"{stem}-py3-none-any.whl"
        wheel.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        links = (f'<a href="{path.name}">{path.name}</a>' for path in wheel.parent.glob("*.whl"))
        (wheel.parent / "index.html").write_text("\n".join(links))
        return wheel

    def add_library(self, version):
        """Add what user_code/pinned.py imports."""
        return self.add("old-library", version, {"old_library.py": f"__version__ = {version!r}"})

    def add_worker_needs(self, links):
        """`links` must be called site-packages, or the libraries would count as the user's code."""
        links.mkdir(parents=True)
        for name in NEEDS:
            _link(name, links)
            self.add(name, metadata.version(name), {f"{name}.pth": str(links)})
        return self


def _link(name, links):
    package = metadata.distribution(name)
    for top in {path.parts[0] for path in package.files} - {"..", "__pycache__"}:
        if not top.endswith(".dist-info") and not (links / top).exists():
            (links / top).symlink_to(Path(package.locate_file(top)))
    for need in map(Requirement, package.requires or ()):
        if not need.marker or need.marker.evaluate({"extra": ""}):
            _link(need.name, links)
