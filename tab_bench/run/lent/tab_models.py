"""Gives way to the real `tab_models`. The folder that holds it may hold our libraries too."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_spec = PathFinder.find_spec(__name__, [str(Path(__file__).parents[3])])
assert _spec and _spec.loader
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
