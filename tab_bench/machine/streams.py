"""Standard output, as Python and as C libraries write it."""

import io
import sys


def escape_unwritable_text() -> None:
    """On Windows, redirected output has an encoding that lacks most characters."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")


def flush_c_streams() -> None:
    if ctypes := sys.modules.get("ctypes"):  # then a C library may have left text in its own buffer
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
