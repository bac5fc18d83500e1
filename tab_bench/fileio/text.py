"""Text files as people save them: any usual encoding or separator, compressed, or under a title."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tab_bench.errors import InputError, unknown

_SAMPLE_LINES = 100
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # with more to choose from, short Western files are often misread


def _unzip(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"the archive holds {len(names)} files. Unpack the one that you mean.")
        return archive.read(names[0])


DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".gzip": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zip": _unzip,
}


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError("this is a folder, not a file.")
    if not path.exists():
        neighbours = [entry.name for entry in path.parent.iterdir() if entry.is_file()] if path.parent.is_dir() else []
        raise InputError(f"no such file: {unknown('name', path.name, neighbours)}" if neighbours else "no such file.")


def read_text(path: Path) -> str:
    import charset_normalizer

    require_file(path)
    content = path.read_bytes()
    try:
        content = DECOMPRESSORS.get(path.suffix.lower(), bytes)(content)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"cut, damaged or not a {path.suffix} file ({error}).") from error
    decoded = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
    text = "\0" if decoded is None else str(decoded)
    if "\0" in text:
        raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252, or it holds a NUL. Save it in UTF-8.")
    return text


def find_column(name: str, columns: Sequence[str]) -> str:
    """Return the one column that `name` means, overlooking letter case and padding where no column matches exactly."""
    matches = [c for c in columns if c == name] or [c for c in columns if _folded(c) == _folded(name)]
    if not matches:
        raise unknown("column", name, columns)
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}. Rename one of them.")
    return matches[0]


def _folded(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class DelimitedText:
    """A table in a text file, with its separator and header found."""

    text: str
    separator: str
    header: list[str]  # "0", "1", ... if the file has none
    n_lines_above: int  # above the first row of data
    sample: list[list[str]]  # the first rows of data

    @classmethod
    def read(cls, path: Path, key_column: str | None, separator: str | None = None) -> "DelimitedText":
        """Find the header, which should name `key_column`. With None, there is no header."""
        import clevercsv

        text = read_text(path)
        lines = list(itertools.islice(_lines(text), _SAMPLE_LINES))
        filled = "".join(line for line in lines if line.strip())
        dialect = None if separator or not filled else clevercsv.Sniffer().sniff(filled, delimiters=",;\t|")
        separator = separator or (dialect and dialect.delimiter) or ","
        rows = list(itertools.islice(_rows(text, separator), _SAMPLE_LINES))
        if not rows:
            raise InputError("the file is empty.")
        usual_width = max(Counter(len(cells) for *_, cells in rows).items(), key=lambda item: item[::-1])[0]
        if key_column is None:
            first = next((i for i, (*_, cells) in enumerate(rows) if not _is_title_above_data(cells, usual_width)), 0)
            return cls(
                text, separator, list(map(str, range(usual_width))), rows[first][0], [r[2] for r in rows[first:]]
            )
        # The search ends at the first row that is no title, so a misspelt name never finds a row of data.
        last = next((i for i, (*_, cells) in enumerate(rows) if not _may_be_title(cells, usual_width)), 0)
        named = (
            i for i in range(last) if len(rows[i][2]) >= max(2, usual_width - 1) and _names(rows[i][2], key_column)
        )
        first = last if _names(rows[last][2], key_column) else next(named, last)
        return cls(text, separator, rows[first][2], rows[first][1], [r[2] for r in rows[first + 1 :]])

    def records(self, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and its cells under the given names. An absent optional cell is empty."""
        present = [*required, *(name for name in optional if _names(self.header, name))]
        positions = {name: self.header.index(find_column(name, self.header)) for name in present}
        for lines_before, _, cells in _rows(self.text, self.separator):
            if lines_before >= self.n_lines_above:
                if any(cells[len(self.header) :]):
                    raise InputError(f"line {lines_before + 1} has more cells than the header.")
                found = {name: cells[j] if j < len(cells) else "" for name, j in positions.items()}
                yield lines_before + 1, {**dict.fromkeys(optional, ""), **found}

    def body(self) -> str:
        """Return the text below the header."""
        return self.text[sum(map(len, itertools.islice(_lines(self.text), self.n_lines_above))) :]


def _names(cells: Sequence[str], column: str) -> bool:
    return _folded(column) in map(_folded, cells)


def _may_be_title(cells: Sequence[str], usual_width: int) -> bool:
    n_filled = sum(map(bool, cells))
    return n_filled <= usual_width // 2 or (len(cells) < usual_width and n_filled <= 2)


def _is_title_above_data(cells: Sequence[str], usual_width: int) -> bool:
    """Rows of data may be sparse, so without a header only a short row or one lone word is a title."""
    is_lone_word = usual_width > 1 and not any(cells[1:]) and cells[0][0].isalpha()
    return is_lone_word or (len(cells) < usual_width and _may_be_title(cells, usual_width))


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _rows(text: str, separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the lines before it, the lines up to its end, and its stripped cells, for each row that is not empty."""
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
    lines_before = 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield lines_before, reader.line_num, cells
            lines_before = reader.line_num
    except csv.Error as error:
        raise InputError(f"line {lines_before + 1}: {error}. Is a quote left open?") from error
