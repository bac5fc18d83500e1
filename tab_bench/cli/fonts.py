"""Keeping matplotlib's list of fonts out of the home folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def temporary_font_cache() -> Iterator[None]:
    """Enter before matplotlib is imported. For commands only: a script's own plots need the user's settings."""
    with tempfile.TemporaryDirectory(prefix="tab-bench-") as folder:
        os.environ |= {"MPLCONFIGDIR": folder, "MPL_IGNORE_SYSTEM_FONTS": "1"}  # the plots use only its own fonts
        yield
