"""Rules across fields, rows and tables, on a million stays. Every side answers with its valid rows."""

from datetime import date
from typing import Annotated

from benchmarks.harness import Timed, Work

MILLION = 1_000_000
HOTELS = 5_000
MOST_A_DAY = 6
KEY = ("hotel", "room", "start")


def stays(data):
    """Clean, and for each rule with 1% of rows that break it."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    hotel, room, start = pl.col("hotel"), pl.col("room"), pl.col("start")
    drawn = 11 * MILLION // 10
    columns = {"hotel": (0, HOTELS), "room": (100, 400), "start": (19_000, 19_730), "nights": (0, 14)}
    clean = (
        pl.DataFrame({name: random.integers(*ends, drawn) for name, ends in columns.items()})
        .unique(KEY, maintain_order=True)
        .filter(pl.len().over(hotel, start) <= MOST_A_DAY)
        .head(MILLION)
        .select(
            hotel,
            room,
            start.cast(pl.Date),
            end=(start + pl.col("nights")).cast(pl.Date),
            price=pl.Series(random.lognormal(5, 0.5, MILLION).round(2)),
        )
    )

    def spoilt(**values):
        is_bad = pl.lit(pl.Series(random.random(MILLION) < 0.01))
        return clean.with_columns(
            pl.when(is_bad).then(value).otherwise(name).alias(name) for name, value in values.items()
        )

    frames = {
        "clean": clean,
        "row": spoilt(end=start - pl.duration(days=1)),
        "reference": spoilt(hotel=hotel + HOTELS),
        "group": spoilt(hotel=hotel % 10, start=pl.lit(date(2020, 1, 1))),
        "hotels": pl.DataFrame({"hotel": range(HOTELS)}),
    }
    for name, frame in frames.items():
        frame.write_parquet(data / f"{name}.parquet")


def colonnade(kind, hotels):
    import polars as pl

    import colonnade as cn

    class Hotel(cn.Contract):
        hotel: int

    class Stay(cn.Contract):
        hotel: int
        room: int
        start: date
        end: date
        price: float

    class Ordered(Stay):
        @cn.rule
        def in_order(self) -> bool:
            return self.end >= self.start

    class Keyed(Stay, unique=[KEY]):
        pass

    class Referring(Stay):
        hotel: Annotated[int, cn.References(Hotel, "hotel")]

    class Limited(Stay):
        @cn.frame_rule
        def few_a_day() -> pl.Expr:
            return pl.len().over("hotel", "start") <= MOST_A_DAY

    contract = {"row": Ordered, "key": Keyed, "reference": Referring, "group": Limited}[kind]
    references = {Hotel: hotels} if kind == "reference" else None
    return (
        lambda frame: contract.validate_frame(frame, references=references),
        lambda frame: contract.check_frame(frame, references=references).valid,
    )


def dataframely(kind, hotels):
    import dataframely as dy
    import polars as pl

    class Stay(dy.Schema):
        hotel = dy.Int64(primary_key=kind == "key")
        room = dy.Int64(primary_key=kind == "key")
        start = dy.Date(primary_key=kind == "key")
        end = dy.Date()
        price = dy.Float64()

    class Ordered(Stay):
        @dy.rule()
        def in_order(cls):
            return pl.col("end") >= pl.col("start")

    class Limited(Stay):
        @dy.rule()
        def few_a_day(cls):
            return pl.len().over("hotel", "start") <= MOST_A_DAY

    # A collection would also need a primary key on the stays, so this is its quickest way to say it.
    class Referring(Stay):
        @dy.rule()
        def known_hotel(cls):
            return pl.col("hotel").is_in(hotels["hotel"].implode())

    schema = {"row": Ordered, "key": Stay, "reference": Referring, "group": Limited}[kind]
    return schema.validate, lambda frame: schema.filter(frame)[0]


def side(checker, kind, *, bad):
    def setup(data, scratch):
        import polars as pl

        frame = pl.read_parquet(data / f"{kind if bad else 'clean'}.parquet").rechunk()
        validate, split = checker(kind, pl.read_parquet(data / "hotels.parquet"))
        check = split if bad else validate
        yield Timed(lambda: check(frame), answer=lambda valid: [len(valid), int(valid["room"].sum())])

    return setup


def work(kind, title, *, bad=False, **target):
    made = Work(f"rule-{kind}{'-bad' * bad}", f"{title}, 1M rows{', 1% bad' * bad}", data=stays, **target)
    made.ours(side(colonnade, kind, bad=bad))
    made.peer("dataframely", environment="checks")(side(dataframely, kind, bad=bad))
    return made


# A repeated key has no row with bad data: dataframely refuses the first of the rows too.
WORKS = [
    work("row", "A rule `end >= start`", times_peer=2),
    work("key", "A key of three fields", times_peer=1),
    work("reference", "A reference to 5,000 keys", times_peer=1),
    work("group", "A rule on groups", times_peer=1),
    work("row", "A rule `end >= start`", bad=True),
    work("reference", "A reference to 5,000 keys", bad=True),
    work("group", "A rule on groups", bad=True),
]
