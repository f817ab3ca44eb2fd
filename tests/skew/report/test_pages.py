import polars as pl
import pytest

from colonnade import compare
from colonnade.contracts.summary import summarise
from colonnade.report import write_skew_page, write_validation_page
from tests.skew.loans import TODAY, TRAINING, Loan, spoiled

MARKUP = '"><img src=x><b>bold</b>'
CURRENT = (
    spoiled("purpose", MARKUP, every=50, frame=spoiled("loan_amnt", pl.col("loan_amnt") * 100, every=100))
    .pipe(lambda frame: spoiled("purpose", "w" * 300, every=70, frame=frame))
    .pipe(lambda frame: spoiled("term", MARKUP, every=999, frame=frame))
)


def validation_page(path, data):
    checked = Loan.check_frame(data)
    write_validation_page(
        path,
        contract="Loan",
        source=MARKUP,
        rows=data.height,
        rejected_rows=checked.rejected.height,
        problems=summarise(checked.errors),
    )
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    report = compare(Loan, TRAINING, CURRENT)
    write_skew_page(report, folder / "skew.html", subject=MARKUP)
    validation_page(folder / "validation.html", CURRENT)
    notebook = f"<!doctype html><meta charset=utf-8><h1 id=own>Notes</h1>{report._repr_html_()}"
    (folder / "notebook.html").write_text(notebook, encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    ("data", "headline"),
    [(TODAY, "Every row passes"), (TODAY.head(0), "no rows to check"), (CURRENT, "0.1% of rows fail")],
)
def test_the_validation_page_opens_with_its_verdict(tmp_path, data, headline):
    assert headline in validation_page(tmp_path / "page.html", data)


@pytest.mark.service
@pytest.mark.parametrize("name", ["skew", "validation", "notebook"])
def test_a_page_fits_a_phone_loads_nothing_and_shows_markup_as_text(browser, pages, name):
    with browser.new_page(viewport={"width": 340, "height": 700}) as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(url := (pages / f"{name}.html").as_uri())
        assert (requests, complaints) == ([url], [])
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        assert page.locator("img, b, script").count() == 0
        assert "<b>bold</b>" in page.inner_text("body")


@pytest.mark.service
def test_the_skew_page_shows_the_verdict_the_findings_and_visible_plots(browser, pages):
    with browser.new_page(java_script_enabled=False) as page:
        page.goto((pages / "skew.html").as_uri())
        assert page.inner_text("h1") == "Skew in 3 of 7 fields"
        assert page.locator(".cn-findings > li").count() == 3
        assert page.locator("article:has(figure)").count() == 7
        flagged = page.locator("article:has-text('loan_amnt') i.cn-odd").all()
        assert max(bar.bounding_box()["height"] for bar in flagged) > 8


@pytest.mark.service
def test_a_page_follows_the_readers_dark_mode(browser, pages):
    def brightness(scheme):
        with browser.new_page(color_scheme=scheme) as page:
            page.goto((pages / "skew.html").as_uri())
            return page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")

    assert brightness("dark") < 50 < 200 < brightness("light")


@pytest.mark.service
def test_the_notebook_view_is_the_pages_and_leaves_the_notebook_alone(browser, pages):
    with browser.new_page() as page:
        page.goto((pages / "skew.html").as_uri())
        text = page.inner_text("main")
        page.goto((pages / "notebook.html").as_uri())
        assert page.inner_text(".cn") == text
        assert page.evaluate("getComputedStyle(own).fontSize") == "32px"
