"""Skew between a million training rows and a million current ones."""

from benchmarks.harness import Timed, Work

ROWS = 1_000_000
CATEGORIES = {"purpose": 14, "state": 50, "grade": 7}


def two_frames(data):
    """Seven numbers and three categories a side. The current `amount` is in cents."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    for side, factor in (("reference", 1), ("current", 100)):
        columns = {
            "amount": random.lognormal(9, 0.7, ROWS).round(-1) * factor,
            "income": random.lognormal(11, 0.6, ROWS).round(2),
            "rate": random.uniform(5, 25, ROWS).round(2),
            "ratio": random.beta(2, 5, ROWS),
            "accounts": random.poisson(9, ROWS),
            "balance": random.lognormal(9, 1.3, ROWS).astype(int),
            "score": random.normal(0, 1, ROWS),
        }
        for name, count in CATEGORIES.items():
            columns[name] = pl.Series([f"{name}_{n}" for n in range(count)])[
                random.integers(count, size=ROWS)
            ]
        pl.DataFrame(columns).write_parquet(data / f"{side}.parquet")


def read(data):
    import polars as pl

    return [pl.read_parquet(data / f"{side}.parquet") for side in ("reference", "current")]


skew = Work("skew", "Skew, 1M against 1M × 10", data=two_frames, times_peer=30)
WORKS = [skew]


@skew.ours
def _(data, scratch):
    from pydantic import create_model

    from colonnade import Contract, compare

    reference, current = read(data)
    fields = {name: (dtype.to_python(), ...) for name, dtype in reference.schema.items()}
    contract = create_model("Loan", __base__=Contract, **fields)
    yield Timed(
        lambda: compare(contract, reference, current),
        answer=lambda report: [finding.field for finding in report.findings],
    )


@skew.floor("Polars and NumPy")
def _(data, scratch):
    import numpy as np

    reference, current = read(data)

    def gap(name):
        if name in CATEGORIES:
            shares = [frame[name].value_counts(normalize=True).sort(name) for frame in (reference, current)]
            return (shares[0]["proportion"] - shares[1]["proportion"]).abs().sum() / 2
        old, new = (np.sort(frame[name].to_numpy()) for frame in (reference, current))
        points = old[:: ROWS // 1000]
        return np.abs(np.searchsorted(old, points) - np.searchsorted(new, points)).max() / ROWS

    yield Timed(lambda: [name for name in reference.columns if gap(name) > 0.1], answer=list)


@skew.peer("Evidently", environment="evidently")
def _(data, scratch):
    from benchmarks.detector.evidently_side import drifted, frames

    reference, current = frames(data)
    yield Timed(lambda: drifted(reference, current), answer=list)
