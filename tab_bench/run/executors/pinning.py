"""A worker imports the user's modules as they were when the run was planned, however they are edited meanwhile."""

import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType


class _PinnedLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


class PinnedSources:
    """A finder for `sys.meta_path`. `modules` has each file's content by its path below the import root."""

    def __init__(self, modules: Mapping[str, bytes]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        if (source := self._modules.get(f"{stem}/__init__.py", self._modules.get(f"{stem}.py"))) is None:
            return None
        found = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, PinnedSources))
        if (spec := next(filter(None, found), None)) and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _PinnedLoader(name, spec.loader.path, source)
        return spec
