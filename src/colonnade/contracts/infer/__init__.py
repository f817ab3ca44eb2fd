"""A first draft of a contract, from a file that passes it."""

from pathlib import Path
from typing import Any

from colonnade.contracts.file_options import File, flag
from colonnade.contracts.files import read_batches
from colonnade.contracts.frames.sources import RECORDS_PER_BATCH, batches_of, is_path
from colonnade.contracts.infer.draft import Draft
from colonnade.contracts.infer.stats import ColumnStats
from colonnade.errors import DataError
from colonnade.phrases import counted

__all__ = ["infer_source"]


def infer_source(data: Any, *, name: str | None = None, target: str | None = None) -> str:
    """Python source that defines a contract for any data, named `name` or after the file.

    With `target`, it is a contract for a model of that column.
    """
    file = data if isinstance(data, File) else File(data if is_path(data) else "row")
    rows, skipped, first_skipped = ColumnStats(), 0, None
    for batch in read_batches(file) if is_path(data) else batches_of(data, RECORDS_PER_BATCH):
        if isinstance(batch.data, list):
            rows.add_values(batch.data)
        else:
            rows.add_frame(batch.data, from_text=batch.from_text, decimal=file.decimal)
        if first_skipped is None and len(batch.unreadable):
            first_skipped = batch.unreadable["line"][0]
        skipped += len(batch.unreadable)
    if not rows.fields:
        raise DataError(f"{data} has no record with a field in it, so there is nothing to infer from")
    seen = counted(rows.count, "row")
    notes = [f"Inferred from {seen}. Keep only the rules that will always hold."]
    if file.options:
        flags = " ".join(flag(name, value) for name, value in file.options.items())
        notes += [f"Read it as {file!r},", f"or in a command with {flags}"]
    if skipped:
        notes.append(
            f"Lines that fail any contract, such as footers: {skipped:,}, from line {first_skipped}."
        )
    draft = Draft()
    if target is not None:
        notes += draft.for_model(rows, target)
    return draft.module(rows, name=name, stem=Path(file).name.partition(".")[0], notes=notes)
