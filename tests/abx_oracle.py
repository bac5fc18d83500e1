"""ABX as its definition reads, slowly and in plain Python. It shares no code with the product."""

import itertools
import math
from collections import defaultdict
from statistics import fmean


def angular(u, v, zero_to_other=0.5, zero_to_zero=0.5):
    size_u, size_v = math.hypot(*u), math.hypot(*v)
    if not size_u or not size_v:
        return zero_to_zero if size_u == size_v else zero_to_other
    return math.acos(max(-1, min(1, sum(a * b for a, b in zip(u, v, strict=True)) / (size_u * size_v)))) / math.pi


def angular_by_chords(u, v):
    """The same angle, with digits left where the cosine rounds to 1."""
    size_u, size_v = math.hypot(*u), math.hypot(*v)
    u, v = [a / size_u for a in u], [b / size_v for b in v]
    return 2 * math.atan2(math.dist(u, v), math.dist(u, [-b for b in v])) / math.pi


def kl_symmetric(p, q):
    return sum((a - b) * (math.log(a + 1e-6) - math.log(b + 1e-6)) for a, b in zip(p, q, strict=True)) / 2


FRAME_DISTANCES = {
    "angular": angular,
    "euclidean": math.dist,
    "kl_symmetric": kl_symmetric,
    "identical": lambda u, v: float(list(u) != list(v)),
}


def dtw(rows, columns, frame_distance, normalized=True):
    """Walk back from the end. Ties prefer the diagonal, then the same row."""
    cost = defaultdict(lambda: math.inf, {(-1, -1): 0})
    for (i, u), (j, v) in itertools.product(enumerate(rows), enumerate(columns)):
        cost[i, j] = frame_distance(u, v) + min(cost[i - 1, j - 1], cost[i, j - 1], cost[i - 1, j])
    end = i, j = len(rows) - 1, len(columns) - 1
    length = 1
    while i or j:
        i, j = min([(i - 1, j - 1), (i, j - 1), (i - 1, j)], key=cost.__getitem__)
        length += 1
    return cost[end] / (length if normalized else 1)


def levenshtein(first, second):
    row = list(range(len(second) + 1))
    for i, u in enumerate(first, start=1):
        above, row = row, [i]
        for j, v in enumerate(second, start=1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (list(u) != list(v))))
    return row[-1]


def direct_distance(name):
    """fastabx has X on the rows."""
    if name == "levenshtein":
        return levenshtein
    return lambda other, x: dtw(x, other, FRAME_DISTANCES[name])


def abxpy_distance(other, x, normalized=True):
    return dtw(other, x, lambda u, v: angular(u, v, zero_to_other=1, zero_to_zero=0), normalized)


def triplets(rows, on, by=(), across=()):
    for a, x in itertools.permutations(range(len(rows)), 2):
        first, third = rows[a], rows[x]
        if all(first[c] == third[c] for c in (on, *by)) and all(first[c] != third[c] for c in across):
            for b, second in enumerate(rows):
                if second[on] != first[on] and all(first[c] == second[c] for c in (*by, *across)):
                    yield a, b, x


def cells(rows, frames, distance, on, by=(), across=(), allows=None, extra=None):
    """Return {(on, by..., across..., B's on, X's across..., extra...): (error, size)}."""
    known, found = {}, defaultdict(list)
    for a, b, x in triplets(rows, on, by, across):
        if allows is None or allows(rows[a], rows[b], rows[x]):
            for other in (a, b):
                if (other, x) not in known:
                    known[other, x] = distance(frames[other], frames[x])
            key = (*(rows[a][c] for c in (on, *by, *across)), rows[b][on], *(rows[x][c] for c in across))
            key += extra(rows[a], rows[b], rows[x]) if extra else ()
            found[key].append(0.5 if known[a, x] == known[b, x] else known[a, x] > known[b, x])
    return {key: (fmean(errors), len(errors)) for key, errors in found.items()}


def collapse(found, on, by, across, levels):
    names = [on, *by, *across, "b"]
    rows = [(dict(zip(names, key, strict=False)), error) for key, (error, _) in found.items()]
    for level in levels:
        groups = defaultdict(list)
        for labels, error in rows:
            groups[tuple((name, value) for name, value in labels.items() if name not in level)].append(error)
        rows = [(dict(key), fmean(errors)) for key, errors in groups.items()]
    return fmean(error for _, error in rows)
