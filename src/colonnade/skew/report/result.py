"""The result of a comparison, as text, as JSON and as HTML."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from colonnade.contracts.summary import ErrorGroup, table
from colonnade.phrases import counted
from colonnade.skew.detectors.finding import Finding
from colonnade.skew.detectors.lookups import LookedUp
from colonnade.skew.detectors.shifts import time_has_passed
from colonnade.skew.profile.profiles import FieldProfile
from colonnade.skew.report.plots import Bars, Columns, plots_of
from colonnade.theme import percent, render

if TYPE_CHECKING:
    from markupsafe import Markup

Verdict = Literal["skewed", "rejected", "too_few_rows", "clean"]

# Below this, a third of the rows could shift and chance could still explain it.
MIN_ROWS = 100
_NOTABLE_LOSS = 0.05


@dataclass(frozen=True, kw_only=True)
class FieldReport:
    """One field of a report: its profile on both sides, and its findings."""

    name: str
    type: str
    before: FieldProfile
    now: FieldProfile
    looked_up: LookedUp | None
    findings: tuple[Finding, ...]

    @property
    def note(self) -> str | None:
        """What was not judged, and why."""
        before, now = self.before, self.now
        if before.role == "identifier":
            return "An identifier: its values are not compared."
        if before.role == "text":
            return "An identifier or free text: only its length is compared."
        if min(before.present, now.present) < MIN_ROWS:
            return f"Too few values to judge well: {before.present:,} in training, {now.present:,} now."
        if (source := self.looked_up) and now.present < MIN_ROWS * source.design.now:
            return f'Its values come from a few rows of "{source.table}", so only a gross change shows.'
        if before.role == "time" and time_has_passed(before.histogram, now.histogram):
            return "Later than in training, as is natural for a time."
        if before.role == "number" and now.as_text and not before.as_text + before.as_numbers:
            return "Some values arrive as text. Training's came with no types, so that may be nothing new."
        return None

    @property
    def plots(self) -> list[Columns | Bars]:
        return plots_of(self.before, self.now, self.findings)

    @property
    def severity(self) -> float:
        return max(
            (finding.severity for finding in self.findings), default=-1 - (self.now.role == "identifier")
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class SkewReport:
    """What `compare` gives: the findings, a verdict, and the rows that failed the contract.

    `rows` counts all current rows, rejected ones too. `reference_rows` counts only the valid ones.
    """

    contract: str
    reference_rows: int
    reference_rejected_rows: int
    rows: int
    rejected_rows: int
    rejections_rose: bool
    problems: tuple[ErrorGroup, ...]
    fields: tuple[FieldReport, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """One for each cause, worst first."""
        found = (finding for field in self.fields for finding in field.findings)
        return tuple(sorted(found, key=lambda finding: -finding.severity))

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return "skewed"
        if self.rejections_rose:
            return "rejected"
        return "too_few_rows" if self._too_few_rows else "clean"

    @property
    def _too_few_rows(self) -> bool:
        return min(self.reference_rows, self.rows - self.rejected_rows) < MIN_ROWS

    @property
    def failed(self) -> bool:
        """Whether a pipeline should stop: there is a finding, or clearly more rows fail the contract."""
        return self.verdict in ("skewed", "rejected")

    @property
    def tone(self) -> Literal["good", "warn", "bad"]:
        return "bad" if self.failed else "warn" if self._too_few_rows else "good"

    @property
    def headline(self) -> str:
        match self.verdict:
            case "skewed":
                skewed = sum(bool(field.findings) for field in self.fields)
                return f"Skew in {skewed} of {counted(len(self.fields), 'field')}"
            case "rejected":
                return f"{percent(self.rejected_rows / self.rows)} of rows fail the contract"
            case "too_few_rows":
                return "Too few rows to judge"
        return f"No skew in {counted(len(self.fields), 'field')}"

    @property
    def scope(self) -> str:
        """What was compared with what."""
        valid = self.rows - self.rejected_rows
        text = f"{counted(valid, 'current row')} against {counted(self.reference_rows, 'training row')}"
        if self.reference_rejected_rows > _NOTABLE_LOSS * self.reference_rows:
            text += f" ({self.reference_rejected_rows:,} more failed the contract)"
        if self._too_few_rows:
            return f"{text}; with under {MIN_ROWS} on either side, only gross faults show"
        return text

    def __str__(self) -> str:
        lines = [f"{self.headline}: {self.scope}."]
        for finding in self.findings:
            lines += ["", f"[{finding.kind}] {finding.message}"]
            if examples := finding.further_examples:
                lines.append(f"    {'; '.join(examples[:3])}")
        if self.rejected_rows:
            lines += ["", f"{self.rejected_rows:,} of {counted(self.rows, 'row')} failed the contract:"]
            lines.append(table(list(self.problems)))
        return "\n".join(lines)

    __repr__ = __str__

    def to_json(self) -> dict[str, Any]:
        return {
            "contract": self.contract,
            "verdict": self.verdict,
            "reference_rows": self.reference_rows,
            "reference_rejected_rows": self.reference_rejected_rows,
            "rows": self.rows,
            "rejected_rows": self.rejected_rows,
            "findings": [finding.to_json() for finding in self.findings],
            "problems": [asdict(problem) for problem in self.problems],
            "notes": {field.name: note for field in self.fields if (note := field.note)},
        }

    def view(self, *, brief: bool = False) -> "Markup":
        """The report as part of a page that has Colonnade's styles.

        `brief` leaves out the verdict and, if there are findings, folds the other fields away.
        """
        return render("colonnade.skew.report", "view.html", report=self, brief=brief)

    def _repr_html_(self) -> str:
        return str(render("colonnade.skew.report", "notebook.html", report=self, brief=False))
