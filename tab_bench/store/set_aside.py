"""Taking files out of the store's sight without deleting them."""

import os
import shutil
import time
from pathlib import Path

from tab_bench.data.paths import Paths
from tab_bench.fileio.atomic import remove_folder


class SetAside:
    """One new folder under `set_aside/`, laid out like a store. It is created when the first thing goes into it."""

    def __init__(self, paths: Paths) -> None:
        self.folder = paths.set_aside() / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._tops = {"results": paths.results(), "result_summaries": paths.result_summaries(), "algs": paths.algs()}
        self._tops |= {"tasks": paths.tasks(), "times": paths.times()}

    def copy(self, folder: Path) -> None:
        shutil.copytree(folder, self._place(folder), dirs_exist_ok=True)

    def move(self, folder: Path) -> None:
        if not folder.exists():
            return
        try:
            folder.rename(self._place(folder))
        except OSError:  # `results/` may lie on another disk
            self.copy(folder)
            remove_folder(folder)

    def _place(self, folder: Path) -> Path:
        name, top = next((name, top) for name, top in self._tops.items() if folder.is_relative_to(top))
        place = self.folder / name / folder.relative_to(top)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place
