"""Compares current data with training, field by field."""

from dataclasses import replace
from typing import Any

from colonnade.contracts import Contract, FieldSpec
from colonnade.contracts.frames import check_batches, is_path
from colonnade.contracts.summary import ErrorGroup, RunningSummary
from colonnade.errors import UsageError
from colonnade.skew import arrivals
from colonnade.skew.categories import Labels, category_findings
from colonnade.skew.evidence import Bar, Rate
from colonnade.skew.finding import Finding
from colonnade.skew.lookups import REQUEST, Source, sources_of
from colonnade.skew.numbers import number_findings
from colonnade.skew.profile import FieldProfile, Profile
from colonnade.skew.profiler import Profiler, profiled_fields
from colonnade.skew.report import FieldReport, SkewReport
from colonnade.skew.shifts import below, shift, time_has_passed

_MIN_REJECTED_RISE = 0.01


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
    bar = Bar.for_fields(len(specs))
    sources = sources_of(contract.describe().lookups, before, now, bar)
    rejected = Rate(before.rejected_rows, before.rows), Rate(now.rejected_rows, now.rows)
    return SkewReport(
        contract=contract.__name__,
        reference_rows=before.rows - before.rejected_rows,
        reference_rejected_rows=before.rejected_rows,
        rows=now.rows,
        rejected_rows=now.rejected_rows,
        rejections_rose=rejected[1].share == 1 or bar.rose(*rejected, by=_MIN_REJECTED_RISE),
        problems=tuple(problems),
        fields=tuple(
            _judged(
                spec,
                before.fields[spec.name].naming(now.fields[spec.name].labels),
                now.fields[spec.name],
                bar,
                sources.get(spec.name.partition(".")[0], REQUEST),
            )
            for spec in specs
        ),
    )


def _profiled(
    contract: type[Contract], data: Any, training: Profile | None = None
) -> tuple[Profile, list[ErrorGroup]]:
    profiler, summary = Profiler(contract, training), RunningSummary(str(data) if is_path(data) else None)
    for batch in check_batches(contract, data, ignore_extra=True):
        profiler.add(batch)
        summary.add(batch.errors)
    return profiler.finish(), summary.problems


def _judged(
    spec: FieldSpec, before: FieldProfile, now: FieldProfile, bar: Bar, source: Source
) -> FieldReport:
    findings: list[Finding] = []
    if finding := arrivals.coercion(spec.name, before, now, bar):
        findings.append(finding)
    old, new, bar = before, now, replace(bar, sharing=source.sharing)
    failing_table = source.table if source.failing else None
    if absence := arrivals.moved_nulls(spec.name, old, new, bar, failing_table=failing_table):
        findings.append(absence.finding)
        old, new = absence.before, absence.now
    # A field that defaults to None is null either way, so its null rate says it all.
    has_default = not spec.required and (spec.default is not None or spec.default_factory is not None)
    if has_default and (absence := arrivals.moved_defaults(spec.name, old, new, bar)):
        findings.append(absence.finding)
        old, new = absence.before, absence.now
    if old.present and new.present:
        findings += _value_findings(spec, old, new, bar)
    return FieldReport(
        name=spec.name, type=str(spec.type), before=before, now=now, source=source, findings=tuple(findings)
    )


def _value_findings(spec: FieldSpec, before: FieldProfile, now: FieldProfile, bar: Bar) -> list[Finding]:
    match before.role:
        case "identifier" | "nested":
            return []
        case "category":
            old, new = Labels(before.labels, before.present), Labels(now.labels, now.present)
            return list(category_findings(spec.name, old, new, bar))
        case "number":
            return list(number_findings(spec, before, now, bar))
    later = before.role == "time" and time_has_passed(before.histogram, now.histogram)
    finding = shift(spec.name, before, now, bar, only=below if later else None)
    return [finding] if finding else []
