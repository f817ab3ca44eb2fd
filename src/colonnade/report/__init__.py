"""Whole pages for `skew --html` and `validate --html`: one file each, which needs no network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from colonnade.atomic import replacing
from colonnade.paths import FilePath
from colonnade.theme import render

if TYPE_CHECKING:
    from colonnade.contracts.summary import ErrorGroup
    from colonnade.skew import SkewReport


def write_skew_page(report: "SkewReport", path: FilePath, *, subject: str = "") -> None:
    """`subject` says what was compared, such as "model.cnm against today.csv"."""
    _write(path, "skew.html", report=report, subject=subject or report.contract)


def write_validation_page(
    path: FilePath,
    *,
    contract: str,
    source: str,
    rows: int,
    rejected_rows: int,
    problems: Sequence["ErrorGroup"],
) -> None:
    facts = {"contract": contract, "source": source, "rows": rows, "rejected_rows": rejected_rows}
    _write(path, "validation.html", problems=problems, **facts)


def _write(path: FilePath, template: str, **context: Any) -> None:
    page = render(__name__, template, **context)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
