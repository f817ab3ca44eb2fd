"""`colonnade validate`: check a file against a contract, a batch at a time."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from colonnade.cli.options import (
    definitions_option,
    file_options,
    ignore_extra_option,
    json_option,
    max_rejected_option,
    references_option,
    rejects_option,
    show,
)
from colonnade.errors import UsageError
from colonnade.paths import FilePath
from colonnade.phrases import counted
from colonnade.progress import progress

if TYPE_CHECKING:
    from polars import DataFrame

    from colonnade.contracts import Contract

MOST_ERRORS_LISTED = 1000


@click.command()
@click.argument("contract_name", metavar="CONTRACT")
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@ignore_extra_option
@click.option("--keep-extra", is_flag=True, help="Allow those columns, and write them with -o.")
@references_option
@click.option(
    "-o", "--out", metavar="FILE", help="Write the valid rows, typed, to FILE (- prints them as CSV)."
)
@rejects_option
@max_rejected_option
@click.option("--html", metavar="FILE", help="Write the summary as one self-contained page.")
@file_options("file")
@definitions_option
@json_option
def validate(
    contract_name: str,
    file: FilePath,
    out: str | None,
    rejects: str | None,
    html: str | None,
    definitions: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Check every row of FILE against CONTRACT. Exits 1 if any is bad, or more than --max-rejected.

    CONTRACT is a name from the definitions file, or file.py:Name. FILE is a data file, a folder, a glob in
    quotes, or - for standard input.
    """
    from colonnade.cli.definitions import load
    from colonnade.contracts import ContractError
    from colonnade.contracts.files import spare_inputs
    from colonnade.report import page_on_failure

    if out == rejects == "-":
        raise UsageError("-o and --rejects cannot both print; name a file for one of them")
    if html:
        spare_inputs(Path(html), [file, out, rejects, *options["references"].values()])
    with page_on_failure(html, f"Validation: {file}"):
        contract = load(definitions).contract(contract_name)
        verdict = _Verdict(contract, file)
        try:
            _check(contract, verdict, out=out, rejects=rejects, **options)
            verdict.allowed = options["max_rejected"]
            verdict.passed = verdict.allowed is not None or not verdict.errors
            text = verdict.text(out=out, rejects=rejects)
        except ContractError as error:
            if error.failures:
                verdict.failures = error.failures
            else:
                verdict = _Verdict(contract, file)
                verdict.add(error.errors)
            text = verdict.text(out=out, rejects=rejects) if error.failures else str(error)
    if html:
        verdict.write_page(html)
    show(text, verdict.data(), as_json=as_json, aside="-" in (out, rejects))
    if not verdict.passed:
        raise click.exceptions.Exit(1)


def _check(
    contract: type[Contract],
    verdict: _Verdict,
    *,
    out: str | None,
    rejects: str | None,
    keep_extra: bool,
    **options: Any,
) -> None:
    from colonnade.contracts.files import writing
    from colonnade.contracts.frames import Rejects, check_batches, marking

    mark, inputs = marking(contract), [verdict.file, *options["references"].values()]
    keeps = keep_extra or (contract.__keeps_extra__ and not options["ignore_extra"])
    options["ignore_extra"] |= keeps
    with ExitStack() as outputs, progress("checking") as advance:
        add = outputs.enter_context(writing(out, inputs=[*inputs, rejects])) if out else None
        aside = outputs.enter_context(Rejects(rejects, inputs=inputs)) if rejects else None
        for batch in check_batches(contract, verdict.file, others=keeps and bool(out), **options):
            verdict.rows += batch.size
            verdict.rows_rejected += batch.rejected_count
            if batch.rejected_count:
                verdict.add(batch.errors)
            if add:
                add(mark(batch.valid).hstack(batch.others.get_columns()))
            if aside:
                aside.add(batch)
            advance(batch.size)


class _Verdict:
    """What has been found so far, in a fixed amount of memory."""

    def __init__(self, contract: type[Contract], file: FilePath) -> None:
        from colonnade.contracts.summary import RunningSummary

        self.contract, self.file = contract.__name__, file
        self.rules = [rule.in_words() for rule in contract.describe().rules]
        self.source = "standard input" if str(file) == "-" else str(file)
        self.rows = self.rows_rejected = 0
        self.summary = RunningSummary(self.source)
        self.errors: list[dict[str, Any]] = []
        self.failures: list[str] = []
        self.passed = False
        #: The share of bad rows that was allowed, if they are within it.
        self.allowed: float | None = None

    def add(self, errors: DataFrame) -> None:
        self.summary.add(errors)
        self.errors += errors.head(MOST_ERRORS_LISTED - len(self.errors)).to_dicts()

    def text(self, *, out: str | None, rejects: str | None) -> str:
        from colonnade.contracts.summary import table

        rows = counted(self.rows, "row")
        lines = [f"{self.source} as a whole failed {self.contract}"] if self.failures else []
        lines += [f"  {failure}" for failure in self.failures]
        if self.rows_rejected:
            lines += [
                f"{self.source}: {self.rows_rejected:,} of {rows} failed {self.contract}",
                table(self.summary.problems),
            ]
        elif not self.failures:
            lines = [f"{self.source}: {rows} passed {self.contract}"]
        if self.failures:
            unwritten = [f"Nothing was written to {path}." for path in (out, rejects) if path and path != "-"]
            return "\n".join([*lines, *unwritten])
        if self.rows_rejected and self.allowed is not None:
            lines.append(f"That is within the {100 * self.allowed:g}% that --max-rejected allows.")
        if out and out != "-":
            lines.append(f"Valid rows written to {out}: {self.rows - self.rows_rejected:,}.")
        if rejects and rejects != "-" and self.rows_rejected:
            lines.append(f"Set aside in {rejects}: {self.rows_rejected:,}.")
        return "\n".join(lines)

    def data(self) -> dict[str, Any]:
        keys = ("field", "type", "message", "count")
        return {
            "contract": self.contract,
            "file": str(self.file),
            "passed": self.passed,
            "failures": self.failures,
            "rows": self.rows,
            "rows_rejected": self.rows_rejected,
            "problems": [{key: getattr(problem, key) for key in keys} for problem in self.summary.problems],
            "errors": self.errors,
        }

    def write_page(self, path: str) -> None:
        from colonnade.report import write_validation_page

        write_validation_page(
            path,
            contract=self.contract,
            source=self.source,
            rows=self.rows,
            rejected_rows=self.rows_rejected,
            problems=self.summary.problems,
            rules=self.rules,
            failures=self.failures,
            allowed=self.allowed,
        )
