"""How often ABX intervals hold the truth, on simulated speakers.

Each speaker has an accent, which moves every phone, and a noise level of their own. All speakers say every phone
equally often, so the error rate is unbiased, and its mean over all corpora is the truth.

The features are compared with three others:
- noisier: the same with as much noise again, so a few speakers make most of the difference;
- slightly noisier: the same with 0.4 times as much, so only a few triplets change;
- evenly noisy: all speakers have one noise level, so most lose a little and a few gain much.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np

from tab_bench import abx
from tab_bench.formatting.tables import text_table

N_PHONES, N_TAKES, DIM = 5, 4, 6
ESTIMATES = ("Error rate", "Noisier", "Slightly noisier", "Evenly noisy")


class Outcome(NamedTuple):
    estimates: list[tuple[float, float, float]]  # each of ESTIMATES, with the ends of its interval
    null_p_value: float  # against equally good features


def one_corpus(role: str, n_speakers: int, rng: np.random.Generator) -> Outcome:
    speaker, phone, _ = np.indices((n_speakers, N_PHONES, N_TAKES)).reshape(3, -1)
    clean = 2.5 * np.eye(DIM)[phone] + rng.normal(0, 0.5, (n_speakers, N_PHONES, DIM))[speaker, phone]
    by, across = ("speaker", None) if role == "within" else (None, "speaker")
    task = abx.Task({"phone": phone, "speaker": speaker}, "phone", by, across, levels=["speaker"])

    def noise() -> np.ndarray:
        return rng.normal(size=clean.shape) * rng.lognormal(-0.7, 0.4, n_speakers)[speaker, None]

    features = clean + noise()
    first = abx.score(task, features, threads=1)
    estimates = [(first.error_rate, *first.interval())]
    for worse in (features + noise(), features + 0.4 * noise(), clean + rng.normal(0, 0.7, clean.shape)):
        gap = abx.compare(abx.score(task, worse, threads=1), first)
        estimates.append((gap.difference, gap.low, gap.high))
    alike = abx.score(task, clean + noise(), threads=1)
    return Outcome(estimates, abx.compare(first, alike).p_value)


def misses(outcomes: list[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    """Return for each of ESTIMATES the share of intervals below the truth, and the share above it."""
    value, low, high = np.array([outcome.estimates for outcome in outcomes]).transpose(2, 0, 1)
    truth = value.mean(axis=0)
    n_intervals = np.isfinite(low).sum(axis=0)  # a corpus without any error has none
    return (high < truth).sum(axis=0) / n_intervals, (low > truth).sum(axis=0) / n_intervals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpora", type=int, default=2000, help="for each row")
    n_corpora = parser.parse_args().corpora
    rng = np.random.default_rng(0)
    warnings.filterwarnings("ignore", "the interval rests")
    rows = [["Condition", "Speakers", *ESTIMATES, "False alarms"]]
    for role in ("within", "across"):
        for n_speakers in (3, 6, 10, 20, 40):
            outcomes = [one_corpus(role, n_speakers, rng) for _ in range(n_corpora)]
            covered = [
                f"{1 - below - above:.1%} ({below:.1%}, {above:.1%})"
                for below, above in zip(*misses(outcomes), strict=True)
            ]
            false_alarms = np.mean([outcome.null_p_value < 0.05 for outcome in outcomes])
            rows.append([role, str(n_speakers), *covered, f"{false_alarms:.1%}"])
    print(text_table(rows))
    print("\nThe share of intervals that hold the truth (that lie below it, that lie above it).")
    print(f"{n_corpora:,} corpora a row. Intervals claim 95%, and the test at most 5% false alarms.")


if __name__ == "__main__":
    main()
