"""docs/internals/quality-on-loans.md, on Lending Club's loans in place of its made-up ones."""

import re
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.test_docs import FENCE, ROOT


def test_the_loop_closes_on_the_real_loans(public_data, cli, monkeypatch, tmp_path):
    text = (ROOT / "docs" / "internals" / "quality-on-loans.md").read_text()
    _, definitions, serving, bug, retraining = (
        body for language, _, body in FENCE.findall(text) if language == "python"
    )
    Path("features.py").write_text(definitions)
    monkeypatch.delitem(sys.modules, "features", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    file = public_data / "loans" / "lending_club_2007_2011.csv.gz"
    loans = pl.read_csv(file, try_parse_dates=True, infer_schema_length=None)
    page = {"pl": pl, "loans": loans.with_columns(pl.col("default") == 1)}

    exec(serving, page)
    assert (page["report"].judged, page["report"].failed) == (True, False)
    assert [each.complete for each in page["report"].periods] == [True, True, False]

    exec(bug, page)
    skewed = page["first"].skew(page["served"]).findings
    assert "annual_inc" in [each.field for each in skewed if "100" in str(each)]
    assert page["report"].failed
    assert [(fall.first, fall.last) for fall in page["report"].falls] == [("2011-04", "2011-04")]

    exec(retraining, page)
    assert page["second"].rows == 1380 + 1298 + 1448
    assert page["june"]["value"].min() > 0.66
    done = cli("quality", "risk", "repayments", "--target", "default", "--by", "month")
    assert done.exit_code == 0
    table = re.findall(r"^\| (\S+) .*\| (0\.\d+) \(", text.partition("### On real loans")[2], re.MULTILINE)
    printed = re.findall(r"^  (\S+) .* (0\.\d+) \(", done.output, re.MULTILINE)
    assert len(table) == 7
    for period, area in table:
        # A new scikit-learn may move a last digit.
        assert pytest.approx(float(area), abs=0.005) in [float(each) for at, each in printed if at == period]
