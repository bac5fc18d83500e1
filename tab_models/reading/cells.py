"""The different cells of a column, as text. Each is looked at once, however often it occurs."""

import unicodedata
from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tab_models.errors import InputError

TEXT = pd.ArrowDtype(pa.large_string())  # its regular expressions run without a Python call for each cell
_GAPS_AMONG_VALUES = r"(?i)none|na|n/a|n\.a\.|nan|nat|null|--?|\."  # beside words, these are categories


class Cells:
    """`texts` has the cells that are not missing, stripped and in one Unicode form. Its index numbers `distinct`."""

    def __init__(self, column: pd.Series, missing: Collection[str]) -> None:
        self.column, self.name, self.missing = column, column.name, tuple(missing)
        try:
            self._codes, self.distinct = pd.factorize(column)
            self._is_text = pd.api.types.infer_dtype(self.distinct) == "string"
            written = pd.Series(self.distinct if self._is_text else [str(cell) for cell in self.distinct], dtype=TEXT)
        except UnicodeError as error:
            raise InputError("a cell holds half of a character, which is no valid text.") from error
        except (TypeError, NotImplementedError) as error:
            raise InputError("its cells hold lists or other collections. Drop it, or flatten it.") from error
        texts = _normalised(written.str.strip(), "NFC")
        self.texts = texts[~texts.isin(["", *missing])]
        self._is_tidy = self._is_text and self.texts.equals(written)

    @cached_property
    def values(self) -> pd.Series:
        """The texts that could be numbers, dates or truth values, with plain digits, signs and blanks."""
        plain = _normalised(self.texts, "NFKC").str.replace("\N{MINUS SIGN}", "-", regex=False)
        return plain[~matches(plain, _GAPS_AMONG_VALUES)]

    def strays(self, parsed: pd.Series | pd.DataFrame) -> list[str]:
        """Return the first few values that are not among `parsed`, as the file has them."""
        return self.texts[self.values.index.difference(parsed.index)[:5]].tolist()

    def share(self, part: pd.Series | pd.DataFrame) -> float:
        """Return the share of `part` in the rows or in the different values, whichever is larger."""
        counts = np.bincount(self._codes + 1)[1:]
        return max(counts[part.index].sum() / counts[self.values.index].sum(), len(part) / len(self.values))

    def spread(self, parsed: pd.Series) -> pd.Series:
        """Return the whole column, given what its different cells stand for. Any other cell is missing."""
        places = np.full(len(self.distinct) + 1, -1)  # the last is for gaps, whose code is -1
        places[parsed.index] = np.arange(len(parsed))
        rows = parsed.array.take(places[self._codes], allow_fill=True)
        return pd.Series(rows, self.column.index, name=self.name, copy=False)

    def levels(self) -> pd.Series:
        """Return the whole column as categories, with its text tidied. A cell of another type keeps that."""
        if self._is_tidy:
            return self.column
        if isinstance(self.column.dtype, pd.CategoricalDtype):
            return self._declared_levels()
        if self._is_text:
            return self.spread(self.texts.astype(pd.Series([""]).dtype))  # the usual one of this version of pandas
        originals = pd.Series(self.distinct, dtype=object)[self.texts.index]
        is_text = np.array([isinstance(cell, str) for cell in originals], bool)
        return self.spread(originals.mask(is_text, self.texts.astype(object)))

    def _declared_levels(self) -> pd.Series:
        """Keep their order, and merge those that are equal when tidied."""
        declared = self.column.cat
        is_gap = declared.categories.isin(self.distinct.delete(self.texts.index))
        codes, levels = pd.factorize(Cells(pd.Series(declared.categories), ()).levels().mask(is_gap))
        merged = pd.Categorical.from_codes(np.append(codes, -1)[declared.codes], levels, declared.ordered)
        return pd.Series(merged, self.column.index, name=self.name)


def matches(texts: pd.Series, pattern: str) -> np.ndarray:
    """Tell which texts match as a whole."""
    return np.asarray(pc.match_substring_regex(pa.array(texts, TEXT.pyarrow_dtype), f"^(?:{pattern})$"), bool)


def all_match(texts: pd.Series, pattern: str) -> bool:
    """The first few texts usually show that not all do."""
    return bool(matches(texts[:100], pattern).all() and matches(texts[100:], pattern).all())


def _normalised(texts: pd.Series, form: str) -> pd.Series:
    is_ascii = np.asarray(pc.string_is_ascii(pa.array(texts)), bool)
    if is_ascii.all():
        return texts
    changed = [unicodedata.normalize(form, text) for text in texts[~is_ascii].to_numpy()]  # type: ignore[arg-type]
    return pd.concat([texts[is_ascii], pd.Series(changed, texts.index[~is_ascii], TEXT)]).sort_index()
