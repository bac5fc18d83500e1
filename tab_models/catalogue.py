"""The models that can be named, and what each says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tab_models.applies import checked_applies
from tab_models.errors import InputError
from tab_models.registry import BUILTIN_MODELS, added_models, install_command, lacking_library, named_model


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model that can be named.

    Attributes
    ----------
    name : str
    installed : bool
        Whether its libraries are there. Its weights may still have to be fetched.
    install : str
        The command that installs them.
    licence : str or None
        That of its pretrained weights, if it has any.
    applies : dict
        Those of "max_rows", "max_features" and "max_classes" that it states.
    note : str or None
        What else to know before using it.
    """

    name: str
    installed: bool
    install: str
    licence: str | None
    applies: dict[str, int | None]
    note: str | None


def models() -> list[ModelInfo]:
    """List the models that can be named: the built-in ones, and then those that packages add.

    Returns
    -------
    list of ModelInfo
        Each with its `name`, `installed`, `install`, `licence`, `applies` and `note`.
    """
    return [_describe(name) for name in (*BUILTIN_MODELS, *added_models())]


def _describe(name: str) -> ModelInfo:
    try:
        model = named_model(name)
        members = list(model.values()) if isinstance(model, Mapping) else [model]
        return ModelInfo(
            name=name,
            installed=not any(map(lacking_library, members)),
            install=install_command(members[0], name),
            licence=_stated(members, "licence"),
            applies=checked_applies(_stated(members, "applies") or {}),
            note=_stated(members, "note"),
        )
    except InputError as error:  # one broken package must not hide the others
        install = install_command(None, name)
        return ModelInfo(name=name, installed=False, install=install, licence=None, applies={}, note=str(error))


def _stated(members: list[Any], attribute: str) -> Any:
    return next(filter(None, (getattr(member, attribute, None) for member in members)), None)
