"""What a researcher does in MLflow's real UI, in a real browser, after two runs."""

import re
import shutil
import signal

import pytest
import tiny
from commands import SMALL, Workplace, wait_until
from prefect_server import log_in

pytestmark = pytest.mark.slow

AWKWARD = "=1+1 <b>b</b> **c** $x$"


def write_validation_text(place):
    for code in ("en", "de"):
        lines = [f"{AWKWARD} {line}\n" for line in tiny.text("valid", code)[:30]]
        (place.folder / f"valid.{code}").write_text("".join(lines))


def printed(place, pattern):
    return wait_until(lambda: re.search(pattern, place.errors), every=0.5)[0]


@pytest.fixture
def page(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield page
        page.screenshot(path=tmp_path / "last.png")
        browser.close()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_run_its_curves_report_and_model_are_found_and_two_runs_compared(tmp_path, page):
    from playwright.sync_api import expect

    def shows(words, where=page):
        expect(where.get_by_text(words).filter(visible=True).first).to_be_visible()

    with Workplace(tmp_path) as place:
        write_validation_text(place)
        recipe = "demo", *SMALL, "data.valid=valid.{lang}", f"description={AWKWARD}"
        first = place.run("run", *recipe)
        run_link = printed(place, r"http://\S+/experiments/\S+")
        second = place.run("run", *recipe, "decode.beam=1")
        server = place.start("ui")
        runs_link, _ = printed(place, r"http://\S+"), printed(place, "Ctrl-C")

        page.goto(run_link)
        shows(first["name"])
        shows(AWKWARD)
        shows(f"{first['scores']['test']['chrf']:.2f} ±")
        prefect = page.get_by_role("link", name="Prefect run").get_attribute("href")

        link = page.get_by_role("link", name="Report", exact=True)
        page.goto(link.evaluate("link => link.href"))  # a click would open another tab
        report = page.frame_locator("iframe")
        for words in ("What averaging gained", "Encoder-decoder attention", "step 15", AWKWARD):
            shows(words, report)

        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_placeholder("Search metric charts").fill("valid/loss")
        expect(page.locator(".js-plotly-plot .scatterlayer path").first).to_be_attached()

        page.goto(prefect)
        log_in(page, (place.home / "prefect/password").read_text())
        shows(run_link)

        page.goto(runs_link)
        for run in (first, second):
            shows(run["name"])
        page.locator(".ag-header-select-all input").filter(visible=True).first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        shows("Comparing 2 Runs")
        expect(page.get_by_role("row", name=re.compile(r"decode\.beam (1 2|2 1)"))).to_be_attached()

        page.goto(f"{runs_link.split('#')[0]}#/models/demo?workflowType=machine_learning")
        shows("Version 1")
        shows("champion")

        server.send_signal(signal.SIGINT)
        server.wait(60)
