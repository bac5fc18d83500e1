"""Declaring what an option may hold, and checking values against that.

An option is a field of a dataclass. Its annotation says what it must be, as in `n_cv: Annotated[int, whole(1)] = 1`.
A spec file, a flag and a keyword all end in that field, so they get the same check and the same error.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args, get_origin, get_type_hints

from tab_bench.errors import InputError, OptionError, unknown, whole_number_words

T = TypeVar("T")


class Must:
    """What a value must `be`, in the words of the error, and as the `bounds` of `msgspec.Meta`."""

    def __init__(self, be: str, *, prepare: Callable[[Any], Any] | None = None, **bounds: Any) -> None:
        self.be, self.prepare, self.bounds = be, prepare, bounds


def whole(least: int, most: int | None = None) -> Must:
    return Must(whole_number_words(least, most), ge=least, le=most)


def _as_names(value: Any) -> Any:
    """One name stands for a list of it. YAML reads a name such as 2024 as a number."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return [str(name) if isinstance(name, int | float) else name for name in (value if is_many else [value])]


Switch = Annotated[bool | Literal[0, 1], Must("true or false")]
Count = Annotated[int, whole(1)]
Share = Annotated[float, Must("a number between 0 and 1", gt=0, lt=1)]
Text = Annotated[str, Must("text")]
NameList = Annotated[list[str], Must("a name, or a list of names", prepare=_as_names)]
MetricList = Annotated[list[Any], Must("a name, or a list of names", prepare=_as_names)]  # functions too
Pairs = Annotated[Mapping[Any, Any], Must("`key: value` pairs")]


@cache
def declared(options: Any) -> dict[str, Any]:
    """Return the annotation of each option of a dataclass."""
    hints = get_type_hints(options, include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "_" and get_origin(hint) is not ClassVar}


def checked(option: str, value: Any, annotation: Any) -> Any:
    """Return the value as the option holds it, or raise an `InputError`.

    The annotation is a `Literal` or has a `Must`, and may end in `| None`. Any other lets every value pass.
    """
    import msgspec  # here, since workers check nothing

    if NoneType in get_args(annotation):
        return None if value is None else checked(option, value, get_args(annotation)[0])
    if get_origin(annotation) is Literal and str(value) not in get_args(annotation):
        raise unknown(option.replace("_", " "), value, get_args(annotation))
    if get_origin(annotation) is not Annotated:
        return value
    kind, must = get_args(annotation)
    plain = value.item() if getattr(value, "shape", None) == () else value  # numpy's scalars
    if must.prepare:
        plain = must.prepare(plain)
    try:
        msgspec.convert(plain, Annotated[kind, msgspec.Meta(**must.bounds)])
    except msgspec.ValidationError:
        raise OptionError(option, f"must be {must.be}, got {repr(value)[:60]}.") from None
    return plain


def check_fields(options: Any) -> None:
    """Check each field of a frozen dataclass. Call this in its `__post_init__`."""
    of_class: type = type(options)
    for name, annotation in declared(of_class).items():
        object.__setattr__(options, name, checked(name, getattr(options, name), annotation))


def unchecked(options: type[T], values: Mapping[str, Any]) -> T:
    """Rebuild options from the fields of checked ones. So a worker needs no msgspec, whatever its environment."""
    rebuilt = object.__new__(options)
    vars(rebuilt).update(values)
    return rebuilt


def checked_pairs(pairs: Any, annotations: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """Check a mapping that gives some of these options. None gives none."""
    if pairs is None:
        return {}
    if not isinstance(pairs, Mapping):
        raise InputError(f"expected `key: value` pairs {where}".rstrip() + f", got {repr(pairs)[:60]}.")
    for key in pairs:
        if key not in annotations:
            raise unknown("key", key, annotations, where=where)
    return {key: checked(key, value, annotations[key]) for key, value in pairs.items()}


def chosen_names(option: str, names: Any) -> list[str] | None:
    """Check names that choose among others. None chooses all, and so an empty list must not pass for it."""
    chosen = checked(option, names, NameList | None)
    if chosen == []:
        raise OptionError(option, "is an empty list, which chooses nothing. Leave it out to choose all.")
    return chosen
