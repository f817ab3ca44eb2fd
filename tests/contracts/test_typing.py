import subprocess
import sys

SNIPPET = """\
from datetime import date
import polars as pl
import colonnade as cn

class Market(cn.Contract, timezone="UTC"):
    state: str
    month: date
    mean_rate: float

row = Market(state="CA", month=date.today(), mean_rate=1.0)
rate: float = row.mean_rate
row.mean_rat  # flagged
Market.model_validate({}).mean_rat  # flagged
Market(state="CA", month=date.today(), mean_rat=1.0)  # flagged
Market.validate_frame(pl.DataFrame()).hieght  # flagged

class Small(cn.Contract):
    count: cn.Int8
    vector: list[cn.Float32]

@cn.checked
def mean_of(markets: cn.Frame[Market]) -> pl.DataFrame:
    markets.hieght  # flagged
    return markets.mean()

@cn.checked(extra="keep")
async def smalls(raw: pl.DataFrame) -> cn.Frame[Small]:
    if raw.is_empty():
        return raw  # flagged
    return Small.validate_frame(raw)

mean_of(Market.validate_frame("markets.csv"))
mean_of(Small.validate_frame("small.csv"))  # flagged
mean_of(pl.DataFrame())  # flagged
smalls("small.csv")  # flagged
count: int = Small(count=1, vector=[0.5]).count

table = cn.Table("market", Market, key="state", event_time="month")
served = cn.FeatureStore("store.db").get(table, "CA")
served.mean_rate  # flagged
if served:
    rate = served.mean_rate
    served.mean_rat  # flagged
"""


def test_mypy_flags_a_misspelt_attribute_of_a_contract_and_of_what_get_returns(tmp_path, request):
    (tmp_path / "snippet.py").write_text(SNIPPET)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "snippet.py"]
    # From the project's root, so that mypy's cache of the package serves here too.
    report = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True).stdout
    flagged = {
        int(line.split(":")[1])
        for line in report.splitlines()
        if "snippet.py:" in line and ": error:" in line
    }
    expected = {number for number, line in enumerate(SNIPPET.splitlines(), 1) if line.endswith("# flagged")}
    assert flagged == expected, report
