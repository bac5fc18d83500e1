"""A user's modules that a test edits, and imports afresh as a new command would."""

import importlib
import sys
import textwrap
from contextlib import contextmanager

TOY = """
import numpy as np
from tab_models.alg_interfaces.alg_interfaces import AlgInterface

SLOPE = 1
HOOKS = []

class Toy(AlgInterface):
    def fit(self, train, val, ctx):
        for hook in HOOKS:
            hook()
        return self

    def predict(self, x):
        z = SLOPE * x.tensors["x_cont"][:, 0]
        return np.c_[-z, z]
"""


class Code:
    def __init__(self, folder):
        self.folder = folder

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text))
        self.unload()

    def toy(self, slope, extra=""):
        self.write({"toy.py": TOY.replace("SLOPE = 1", f"SLOPE = {slope}") + extra})

    def before_each_fit(self, hook):
        """This is no edit: the module's file stays as it is."""
        importlib.import_module("toy").HOOKS[:] = [hook]

    def unload(self):
        for name, module in list(sys.modules.items()):
            attributes = getattr(module, "__dict__", {})
            if str(attributes.get("__file__")).startswith(str(self.folder)):
                del sys.modules[name]
        importlib.invalidate_caches()


@contextmanager
def own_code(folder):
    folder.mkdir(exist_ok=True)
    code, path, writes = Code(folder), sys.path[:], sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # a cached module can outlive an edit within the same second
    try:
        yield code
    finally:
        code.unload()
        sys.path[:], sys.dont_write_bytecode = path, writes
