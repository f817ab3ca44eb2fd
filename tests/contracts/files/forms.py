"""One small table of loans, and the same table as people really save it."""

import csv
import gzip
import io
import json
from datetime import date

import polars as pl
import xlsxwriter

TOWNS = ["Málaga", "São Paulo", "Leeds, West", 'The "Hub"', "Zürich"]
ROWS = [
    {
        "loan_id": f"{number:03}",
        "issue_d": date(2011, number % 12 + 1, number % 27 + 1),
        "loan_amnt": 950.5 + 1250 * number,
        "term": (36, 60)[number % 2],
        "int_rate": (1065 + 7 * number) / 100,
        "annual_inc": None if number % 7 == 3 else 24_000 + 50_000 * number,
        "addr_state": ("NA", "US", "DE")[number % 3],
        "purpose": ("car", "house")[number % 5 == 0],
        "joint": number % 4 == 0,
        "town": TOWNS[number % 5],
        "loan_status": ("Fully Paid", "Charged Off")[number % 3 == 1],
    }
    for number in range(40)
]
NAMES = list(ROWS[0])
DEFINITIONS = """
from datetime import date
from typing import Annotated, Literal
from colonnade import Contract, FeatureSet, Table, Unit

class Applicant(Contract):
    loan_amnt: Annotated[float, Unit("$")]
    term: Annotated[int, Unit("months")]
    int_rate: Annotated[float, Unit("%")]
    annual_inc: int | None
    addr_state: str
    purpose: Literal["car", "house"]
    joint: bool
    town: str

class Loan(Applicant):
    loan_id: str
    issue_d: date
    loan_status: str

class Score(Contract):
    loan_id: str
    scored: date
    score: int

loans = Table("loans", Loan, key="loan_id", event_time="issue_d")
scores = Table("scores", Score, key="loan_id", event_time="scored")
risk = FeatureSet("risk", request=Loan, tables=[scores])
"""


def plain(value):
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def text(
    *, separator=",", end="\n", names=NAMES, quoting=csv.QUOTE_MINIMAL, layout=lambda rows: rows, **spellings
):
    rows = [[spellings.get(name, plain)(value) for name, value in row.items()] for row in ROWS]
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=end, quoting=quoting).writerows(
        layout([list(names), *rows])
    )
    return out.getvalue()


def saved(content, name="loans.csv", encoding="utf-8"):
    def save(folder):
        (folder / name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return folder / name

    return save


def framed(name, method):
    def save(folder):
        getattr(pl.DataFrame(ROWS), method)(folder / name)
        return folder / name

    return save


def workbook(folder):
    with xlsxwriter.Workbook(folder / "loans.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Read me").write(0, 0, "Exported on Monday")
        sheet = book.add_worksheet("Loans")
        sheet.write(0, 1, "Loans of 2011")
        sheet.write_row(2, 1, NAMES)
        for index, row in enumerate(ROWS, 3):
            sheet.write_row(index, 1, row.values())
            sheet.write(index, 5, round(row["int_rate"] / 100, 4), book.add_format({"num_format": "0.00%"}))
    return folder / "loans.xlsx"


def parts(pattern):
    def save(folder):
        (folder / "parts").mkdir()
        (folder / "parts" / "_SUCCESS").touch()
        (folder / "parts" / "1.csv").write_bytes(text(layout=lambda rows: rows[:16]).encode())
        pl.DataFrame(ROWS[15:]).write_parquet(folder / "parts" / "2.parquet")
        return folder / pattern

    return save


def grouped(marks):
    return lambda value: "" if value is None else f"{value:,}".translate(str.maketrans(",.", marks))


def dated(pattern):
    return saved(text(issue_d=lambda day: day.strftime(pattern)))


def missing(word):
    return saved(text(annual_inc=lambda value: word if value is None else str(value)))


def padded(value):
    return f"  {plain(value)} "


def laid_out(layout):
    return saved(text(layout=layout))


CLEAN = saved(text())
FORMS = {
    "semicolons": saved(text(separator=";")),
    "tabs": saved(text(separator="\t"), "loans.tsv"),
    "pipes": saved(text(separator="|"), "loans.txt"),
    "crlf": saved(text(end="\r\n")),
    "bare-cr": saved(text(end="\r")),
    "no-last-line-end": saved(text().rstrip()),
    "all-quoted": saved(text(quoting=csv.QUOTE_ALL)),
    "bom": saved(text(), encoding="utf-8-sig"),
    "utf-16": saved(text(separator="\t", end="\r\n"), encoding="utf-16"),
    "utf-16-big-endian": saved("\ufeff" + text(), encoding="utf-16-be"),
    "gzip": saved(gzip.compress(text().encode()), "loans.csv.gz"),
    "title-lines": saved("Loans, as of Monday\n# source: branch 4\n\n" + text()),
    "padded-title": laid_out(lambda rows: [["Loans", *[""] * 10], [""] * 11, *rows]),
    "sep-line": saved("sep=;\n" + text(separator=";")),
    "blank-rows": laid_out(lambda rows: [*rows[:5], [], ["  "], *rows[5:], [], []]),
    "separator-rows": laid_out(lambda rows: [*rows[:5], [""] * 11, *rows[5:], [""] * 3]),
    "empty-last-columns": laid_out(lambda rows: [[*row, "", ""] for row in rows]),
    "separator-after-each-row": laid_out(lambda rows: [rows[0], *([*row, ""] for row in rows[1:])]),
    "pandas-index": laid_out(
        lambda rows: [[index - 1 if index else "", *row] for index, row in enumerate(rows)]
    ),
    "header-case": saved(text(names=[name.upper() for name in NAMES])),
    "header-words": saved(text(names=[f" {name.replace('_', ' ').title()} " for name in NAMES])),
    "padding": saved(
        text(**dict.fromkeys(["issue_d", "loan_amnt", "term", "annual_inc", "purpose", "joint"], padded))
    ),
    **{f"missing-{word.replace('/', '-')}": missing(word) for word in ["NA", "n/a", "null", "NaN"]},
    "thousands-commas": saved(text(loan_amnt=grouped(",."), annual_inc=grouped(",."))),
    "thousands-spaces": saved(text(loan_amnt=grouped("\xa0."), annual_inc=grouped(" ."))),
    "decimal-commas": saved(
        text(separator=";", **dict.fromkeys(["loan_amnt", "int_rate", "annual_inc"], grouped(".,")))
    ),
    "units": saved(text(term=" {} months".format, int_rate=" {}%".format)),
    "dollars": saved(text(loan_amnt="${:,}".format)),
    "dates-dotted": dated("%d.%m.%Y"),
    "dates-month-first": dated("%m/%d/%Y"),
    "dates-named": dated("%b %d, %Y"),
    "dates-year-first": dated("%Y/%m/%d"),
    "bools": saved(text(joint=lambda value: "Yes" if value else "FALSE")),
    "choices-in-another-case": saved(text(purpose=str.title)),
    "parquet": framed("loans.parquet", "write_parquet"),
    "arrow": framed("loans.arrow", "write_ipc"),
    "arrow-stream": framed("loans.arrows", "write_ipc_stream"),
    "json": saved(json.dumps(ROWS, default=str, indent=2), "loans.json"),
    "json-lines": framed("loans.jsonl", "write_ndjson"),
    "xlsx": workbook,
    "folder": parts("parts"),
    "glob": parts("parts/[0-9].*"),
}
