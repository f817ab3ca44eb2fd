"""Whole pages for `--html` of `validate`, `skew` and `quality`: one file each, which needs no network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colonnade.atomic import replacing
from colonnade.errors import ColonnadeError, UsageError
from colonnade.paths import FilePath
from colonnade.theme import render

if TYPE_CHECKING:
    from colonnade.contracts.summary import ErrorGroup
    from colonnade.skew import SkewReport


def require_page_name(path: FilePath | None) -> None:
    """Refuse a name that may be the data's: `skew MODEL --html today.csv` would replace it with a page."""
    if path is not None and not _is_page(path):
        raise UsageError(f"--html names the page to write, so it must end in .html, unlike {path}")


def write_skew_page(report: "SkewReport", path: FilePath, *, subject: str = "") -> None:
    """`subject` says what was compared, such as "model.cnm against today.csv"."""
    _write(path, "skew.html", report=report, subject=subject or report.contract)


def write_quality_page(report: Any, path: FilePath) -> None:
    """`report` is what `quality` gives."""
    _write(path, "quality.html", report=report)


def write_validation_page(
    path: FilePath,
    *,
    contract: str,
    source: str,
    rows: int,
    rejected_rows: int,
    problems: Sequence["ErrorGroup"],
    rules: Sequence[str] = (),
    failures: Sequence[str] = (),
    allowed: float | None = None,
) -> None:
    """`rules` are the contract's, in words, and `failures` say why the data failed as a whole.

    `allowed` is a share of bad rows that the data is within.
    """
    facts = {"contract": contract, "source": source, "rows": rows, "rejected_rows": rejected_rows}
    _write(
        path, "validation.html", problems=problems, rules=rules, failures=failures, allowed=allowed, **facts
    )


@contextmanager
def page_on_failure(path: FilePath | None, title: str) -> Iterator[None]:
    """If the block raises, write a page that says why, so that the last run's verdict does not stand."""
    try:
        yield
    except Exception as error:
        # With its arguments swapped, a command fails, and `path` is the data.
        if path is not None and _is_page(path):
            with suppress(ColonnadeError, OSError):
                _write(path, "failure.html", title=title, cause=str(error) or type(error).__name__)
        raise


def _is_page(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (".html", ".htm")


def _write(path: FilePath, template: str, **context: Any) -> None:
    page = render(__name__, template, now=datetime.now(UTC), **context)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
