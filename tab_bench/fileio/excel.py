"""The sheets of a workbook, as text with tabs. `sheet_reader.py` reads them in a process of its own."""

import io
import json
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from tab_bench.errors import InputError
from tab_bench.fileio.user_files import check_size, parsing, read_bytes

ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
_READER = Path(__file__).with_name("sheet_reader.py")
_LEAST_MEMORY, _MEMORY_PER_BYTE = 10**9, 20
_TOO_LARGE = (
    "a sheet spans more cells than the limit. Does a stray cell lie far from the table? "
    "Delete it, choose another --sheet, or save the table as CSV."
)


def read_sheets(path: Path, sheet: str | None) -> dict[str, str]:
    """If `sheet` is given, the others are empty. Formulas give their stored values, and never run."""
    content = read_bytes(path)
    n_bytes = len(content)
    if content.startswith(b"PK"):
        with parsing("a workbook"):
            n_bytes = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        check_size(n_bytes, len(content))
    command = [sys.executable, "-P", str(_READER), *([] if sheet is None else [sheet])]
    with tempfile.TemporaryFile() as copy:
        copy.write(content)
        copy.seek(0)
        with subprocess.Popen(command, stdin=copy, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
            try:
                output, errors = _wait_for(reader, _LEAST_MEMORY + _MEMORY_PER_BYTE * n_bytes)
            finally:
                reader.kill()
    if b"limit exceeded" in errors or b"memory allocation" in errors:
        raise InputError(_TOO_LARGE)
    if reader.returncode:
        raise InputError("cut, damaged or not a workbook, or it has a password. If it is text, name it .csv.")
    return json.loads(output)


def _wait_for(reader: subprocess.Popen[bytes], most_memory: int) -> tuple[bytes, bytes]:
    """Calamine fills the whole rectangle around a sheet's cells, so a tiny file can ask for gigabytes."""
    import psutil

    while True:
        with suppress(subprocess.TimeoutExpired):
            return reader.communicate(timeout=0.05)
        with suppress(psutil.Error):  # it has just ended
            if psutil.Process(reader.pid).memory_info().rss > most_memory:
                raise InputError(_TOO_LARGE)
