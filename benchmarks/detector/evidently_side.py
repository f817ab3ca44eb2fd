"""Runs in Evidently's environment. For each folder on standard input, prints the columns that drifted."""

import json
import sys
import warnings
from pathlib import Path

import pandas as pd
from evidently import Report
from evidently.presets import DataDriftPreset


def drifted(reference: pd.DataFrame, current: pd.DataFrame) -> list[str]:
    tests = Report([DataDriftPreset()], include_tests=True).run(current, reference).dict()["tests"]
    failed = [test for test in tests if test["id"] == "drift" and test["status"].value == "FAIL"]
    return [test["metric_config"]["params"]["column"] for test in failed]


def frames(folder: Path) -> list[pd.DataFrame]:
    return [pd.read_parquet(folder / f"{side}.parquet") for side in ("reference", "current")]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        print(json.dumps(drifted(*frames(Path(line.strip())))), flush=True)
