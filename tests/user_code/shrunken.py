"""A package that adds models."""

from typing import ClassVar

from sklearn.linear_model import Ridge


class Shrunken(Ridge):
    applies: ClassVar = {"max_rows": 150}
    spaces: ClassVar = {"default": {"alpha": {"log_uniform": [0.1, 10]}}}
    licence = "CC0"


class Needy(Ridge):
    libraries = ("a_library_that_nobody_has",)
    install = "pip install shrunken[needy]"
