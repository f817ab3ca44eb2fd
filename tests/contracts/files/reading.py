"""Short ways to say what a file reads as."""

import polars as pl
from pydantic import create_model

from colonnade import Contract
from colonnade.contracts import files


def read_batches(path, row_type=None, *, times=(), named=(), infer_others=True):
    fields = row_type.describe().fields if row_type else ()
    return files.read_batches(path, files.Wanted(fields, named, times, infer_others))


def contract(**fields):
    return create_model("Row", __base__=Contract, **fields)


def rows(path, row_type=None, **options):
    batches = read_batches(path, row_type, **options)
    return [
        row
        for batch in batches
        for row in (batch.data if isinstance(batch.data, list) else batch.data.to_dicts())
    ]


def others(path, row_type=None, **options):
    return pl.concat(batch.others for batch in read_batches(path, row_type, **options))


def unreadable(path, row_type=None, **options):
    found = pl.concat(batch.unreadable for batch in read_batches(path, row_type, **options))
    return found.select("line", "type").rows()


def column(cells, *, separator=","):
    """A file whose column `x` has these cells."""
    quoted = (f'"{cell}"' if separator in cell else cell for cell in cells)
    return f"n{separator}x\n" + "".join(f"{number}{separator}{cell}\n" for number, cell in enumerate(quoted))
