"""A model's quality by day, from 90 days of predictions and a table of chargebacks."""

from benchmarks.harness import Timed, Work, scaled

DAYS = 90
AT_ONCE = 20_000


def declared():
    from datetime import datetime
    from typing import Annotated

    import colonnade as cn

    class Attempt(cn.Contract):
        payment: Annotated[str, cn.Id()]
        amount: float

    class Chargeback(cn.Contract):
        payment: str
        at: datetime
        fraud: bool

    return Attempt, cn.Table("chargebacks", Chargeback, key="payment", event_time="at")


def logged(data):
    """Written straight to the log, as a `Scorer` would take minutes to. About 7% are charged back."""
    from datetime import UTC, datetime

    import msgspec
    import numpy as np
    import polars as pl

    import colonnade as cn
    from colonnade.features.served.predictions import Deployment, Prediction, PredictionBatch

    attempt, chargebacks = declared()
    rows, random = scaled(10_000_000), np.random.default_rng(0)
    scores = random.beta(0.5, 7, rows)
    is_fraud = random.random(rows) < scores
    start = datetime(2024, 1, 1, tzinfo=UTC)
    times_us = np.linspace(0, DAYS * 86_400e6, rows, endpoint=False).astype(int) + int(
        start.timestamp() * 1e6
    )
    pl.DataFrame({"at": times_us, "score": scores, "fraud": is_fraud}).write_parquet(data / "matched.parquet")
    summary = {"target": {"name": "fraud", "classes": [False, True]}, "figures": {}}
    about = map(msgspec.json.encode, (attempt.describe().to_json(), summary))
    deployment = Deployment("fraud", "1", False, next(about), None, next(about), 1e12)
    with cn.FeatureStore(data / "store.db") as store:
        payments = pl.DataFrame({"n": np.flatnonzero(is_fraud)}).select(payment=pl.format("payment-{}", "n"))
        store.ingest(chargebacks, payments.with_columns(at=start, fraud=True))
        for first in range(0, rows, AT_ONCE):
            part = slice(first, first + AT_ONCE)
            predictions = (
                Prediction(
                    str(at),
                    {},
                    {"payment": f"payment-{n}", "amount": 10.0},
                    {"prediction": score > 0.5, "probability": score, "positive": True},
                )
                for n, at, score in zip(
                    range(first, rows), times_us[part].tolist(), scores[part].tolist(), strict=False
                )
            )
            with store.engine.transaction():
                store.served.predictions.append(
                    deployment, PredictionBatch(deployment, predictions).packed(), {}
                )


quality = Work("quality", "Quality by day, 10M predictions", data=logged, under_mb=1000)
WORKS = [quality]


@quality.ours
def _(data, scratch):
    import colonnade as cn

    options = {"target": "fraud", "default": False, "after": "60d", "until": "2025-01-01"}
    with cn.FeatureStore(data / "store.db") as store:
        yield Timed(
            lambda: cn.quality(store, "fraud", declared()[1], **options),
            answer=lambda report: [round(each.figures["AUC"].value, 9) for each in report.periods],
            once=True,
        )


@quality.floor("scikit-learn's AUC alone, on rows already matched")
def _(data, scratch):
    import polars as pl
    from sklearn.metrics import roc_auc_score

    def areas():
        days = pl.read_parquet(data / "matched.parquet").group_by(
            pl.col("at") // 86_400_000_000, maintain_order=True
        )
        return [round(roc_auc_score(rows["fraud"], rows["score"]), 9) for _, rows in days]

    yield Timed(areas, answer=list, once=True)
