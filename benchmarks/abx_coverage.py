"""How often ABX intervals hold the truth, on simulated speakers.

Each speaker has an accent, which moves every phone, and a noise level of their own. All speakers say every phone
equally often, so the error rate is unbiased, and its mean over all corpora is the truth.
"""

import argparse
import warnings

import numpy as np

from tab_bench import abx
from tab_bench.tables import text_table

N_PHONES, N_TAKES, DIM = 5, 4, 6


def one_corpus(role: str, n_speakers: int, rng: np.random.Generator) -> list[float]:
    """Return the error and its interval, the difference to noisier features and its interval, and a null p-value."""
    speaker, phone, _ = np.indices((n_speakers, N_PHONES, N_TAKES)).reshape(3, -1)
    clean = 2.5 * np.eye(DIM)[phone] + rng.normal(0, 0.5, (n_speakers, N_PHONES, DIM))[speaker, phone]

    def noise() -> np.ndarray:
        return rng.normal(size=clean.shape) * rng.lognormal(-0.7, 0.4, n_speakers)[speaker, None]

    conditions = ("speaker", None) if role == "within" else (None, "speaker")
    task, features = (
        abx.Task({"phone": phone, "speaker": speaker}, "phone", *conditions, levels=["speaker"]),
        clean + noise(),
    )
    first, worse, alike = (abx.score(task, own, threads=1) for own in (features, features + noise(), clean + noise()))
    gap = abx.compare(first, worse)
    return [first.error_rate, *first.interval(), gap.difference, gap.low, gap.high, abx.compare(first, alike).p_value]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpora", type=int, default=1000, help="for each row")
    n_corpora, rng = parser.parse_args().corpora, np.random.default_rng(0)
    warnings.filterwarnings("ignore", "the interval rests")
    rows = [["Condition", "Speakers", "Error rate covered", "Difference covered", "False alarms"]]
    for role in ("within", "across"):
        for n_speakers in (3, 6, 10, 20, 40):
            found = np.array([one_corpus(role, n_speakers, rng) for _ in range(n_corpora)]).T
            covered = [
                ((low <= value.mean()) & (value.mean() <= high)).mean() for value, low, high in (found[:3], found[3:6])
            ]
            rows.append([role, str(n_speakers), *(f"{share:.1%}" for share in (*covered, (found[6] < 0.05).mean()))])
    print(text_table(rows))
    print(f"\n{n_corpora:,} corpora a row. Intervals claim 95%, and the test at most 5% false alarms.")


if __name__ == "__main__":
    main()
