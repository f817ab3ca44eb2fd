"""Compares current data with training: profiles both, runs the detectors on each field, and reports."""

from dataclasses import replace
from time import gmtime, strftime
from typing import Any

from colonnade.contracts import Contract, FieldSpec
from colonnade.contracts.batches import as_text
from colonnade.contracts.frames import check_batches, is_path
from colonnade.contracts.frames.error_rows import ErrorRow, errors_frame
from colonnade.contracts.summary import ErrorGroup, RunningSummary
from colonnade.errors import UsageError
from colonnade.skew.detectors import DETECTORS
from colonnade.skew.detectors.finding import FieldComparison
from colonnade.skew.detectors.lookups import LookedUp, looked_up_fields
from colonnade.skew.detectors.significance import Significance
from colonnade.skew.profile.profiler import Profiler, profiled_fields
from colonnade.skew.profile.profiles import FieldProfile, Profile, Rate
from colonnade.skew.report.result import MIN_ROWS, FieldReport, SkewReport

_MIN_REJECTED_RISE = 0.01
_MIN_ROWS_OF_FEW = 20


class Served(list[dict[str, Any]]):
    """The rows that a server answered. Of each that it `refused`, it knows the time and the bad values."""

    def __init__(self) -> None:
        super().__init__()
        self.refused: list[tuple[float, list[dict[str, Any]]]] = []

    def add_refusals_to(self, profiler: Profiler, summary: RunningSummary) -> None:
        rows = [
            ErrorRow(row, bad["field"], bad["type"], as_text(bad["value"]), bad["message"])
            for row, (_, values) in enumerate(self.refused)
            for bad in values
        ]
        profiler.add_refused(errors := errors_frame(rows))
        summary.add(
            errors, place=lambda row, _line: strftime("%b %d %H:%M UTC", gmtime(self.refused[row][0]))
        )


def compare(contract: type[Contract], reference: Any, current: Any) -> SkewReport:
    """Find how `current` differs from `reference` in ways that the contract allows, and name each cause.

    Each is a frame, a list of records or a file's path; `reference` may also be a model's profile. Columns
    that the contract lacks are ignored, and rows that fail it are counted in the report.
    """
    if not (isinstance(contract, type) and issubclass(contract, Contract)):
        raise UsageError(
            f"compare needs a Contract class first, not {type(contract).__name__}: "
            "compare(contract, reference, current)"
        )
    specs = list(profiled_fields(contract.describe().fields))
    before = reference if isinstance(reference, Profile) else _profiled(contract, reference)[0]
    if unshared := sorted({spec.name for spec in specs} ^ before.fields.keys()):
        raise UsageError(
            f"the profile was not made with {contract.__name__}: only one of them has {', '.join(unshared)}"
        )
    now, problems = _profiled(contract, current, before)
    test = Significance.for_fields(len(specs))
    looked_up = looked_up_fields(contract.describe(), before, now, test)
    was, rejected = Rate(before.rejected_rows, before.rows), Rate(now.rejected_rows, now.rows)
    rose = test.rose(was, rejected, by=_MIN_REJECTED_RISE) and _enough(rejected.share, of=now.rows)
    return SkewReport(
        contract=contract.__name__,
        reference_rows=before.rows - before.rejected_rows,
        reference_rejected_rows=before.rejected_rows,
        rows=now.rows,
        rejected_rows=now.rejected_rows,
        rejections_rose=rose or (rejected.share == 1 and not isinstance(current, Served)),
        problems=tuple(problems),
        fields=tuple(
            _field_report(
                spec,
                before.fields[spec.name],
                now.fields[spec.name],
                test,
                looked_up.get(spec.name.partition(".")[0]),
            )
            for spec in specs
        ),
    )


def _enough(share: float, *, of: int) -> bool:
    """Whether this share of the rows is evidence. One stray row never is, and a few may be one caller's."""
    return round(share * of) >= (2 if of >= MIN_ROWS else _MIN_ROWS_OF_FEW)


def _profiled(
    contract: type[Contract], data: Any, training: Profile | None = None
) -> tuple[Profile, list[ErrorGroup]]:
    profiler, summary = Profiler(contract, training), RunningSummary(str(data) if is_path(data) else None)
    for batch in check_batches(contract, data, ignore_extra=True, sample=True):
        profiler.add(batch)
        summary.add(batch.errors)
    if isinstance(data, Served):
        data.add_refusals_to(profiler, summary)
    return profiler.finish(), summary.problems


def _field_report(
    spec: FieldSpec, before: FieldProfile, now: FieldProfile, test: Significance, looked_up: LookedUp | None
) -> FieldReport:
    before = before.naming(now.labels)
    field = FieldComparison(
        spec=spec,
        before=before,
        now=now,
        test=replace(test, design=looked_up.design) if looked_up else test,
        failing_table=looked_up.table if looked_up and looked_up.failing else None,
    )
    found = () if spec.identifies else (each for detector in DETECTORS for each in detector(field))
    findings = tuple(
        each for each in found if _enough(each.share, of=now.rows if each.kind == "missing" else now.present)
    )
    return FieldReport(
        name=spec.name, type=str(spec.type), before=before, now=now, looked_up=looked_up, findings=findings
    )
