"""Splitting text at blanks. Python would make an object of each field, which takes longer than scoring the items."""

import numpy as np

from tab_models.compiled.compiler import kernel

_NEWLINE, _SPACE = 10, 32


@kernel
def number_fields(
    text: np.ndarray, slots: np.ndarray, words: np.ndarray, numbers: np.ndarray, widths: np.ndarray
) -> int:
    """Give each field of `text`, which ends in a newline, the number of its word, and count each line's fields.

    `words` gets the distinct ones, each with a newline. `slots` is a hash table of (number + 1, place in `words`).
    Return the bytes in `words`, or -1 if the table is too small.
    """
    mask, start, end = np.uint64(len(slots) - 1), np.uint64(0), np.uint64(0)
    n_words = n_fields = n_before = line = 0
    hashed, one = np.uint64(0), np.uint64(1)
    for byte in text:
        if byte > _SPACE or not (byte == _SPACE or 9 <= byte <= 13):
            words[end], end = byte, end + one
            hashed = hashed * np.uint64(257) + np.uint64(byte)
            continue
        if end > start:
            words[end], end = _NEWLINE, end + one
            slot = hashed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
            while slots[slot, 0] and not _is_repeat(words, np.uint64(slots[slot, 1]), start, end):
                slot = slot + one & mask
            if not slots[slot, 0]:
                n_words += 1
                if 2 * n_words > len(slots):
                    return -1
                slots[slot, 0], slots[slot, 1], start = n_words, start, end
            numbers[n_fields] = slots[slot, 0] - 1
            n_fields, end, hashed = n_fields + 1, start, np.uint64(0)
        if byte == _NEWLINE:
            widths[line], line, n_before = n_fields - n_before, line + 1, n_fields
    return int(start)


@kernel
def _is_repeat(words: np.ndarray, earlier: np.uint64, start: np.uint64, end: np.uint64) -> bool:
    while start < end and words[earlier] == words[start]:
        earlier, start = earlier + np.uint64(1), start + np.uint64(1)
    return bool(start == end)
