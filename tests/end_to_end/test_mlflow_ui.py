"""What a researcher does in MLflow's real UI, in a real browser. The tests share one project."""

import re
import shutil
import signal

import pytest
import released
import tiny
from commands import SMALL, Workplace, mlflow_client, wait_until
from prefect_server import log_in, needs_chromium

pytestmark = [pytest.mark.slow, needs_chromium]

AWKWARD = "=1+1 <b>b</b> **c** $x$"
ARABIC = str.maketrans("abcdefghijklmnopqrstuvwxyzäöüß", "ابتثجحخدذرزسشصضطظعغفقكلمنهويءة")
RECIPE = "demo", *SMALL, "compute.threads=1", f"description={AWKWARD}"


def printed(place, pattern, log="stderr.txt"):
    return wait_until(lambda: re.search(pattern, (place.folder / log).read_text()), every=0.5)[1]


def serve(place):
    """Start `attnflow ui`, and return it with the link that it prints."""
    server = place.start("ui", log="ui.txt")
    printed(place, "(Ctrl-C)", "ui.txt")
    return server, printed(place, r"MLflow: +(\S+)", "ui.txt")


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    with Workplace(tmp_path_factory.mktemp("ui") / "a b%20c?") as place:
        _, place.link = serve(place)
        yield place


@pytest.fixture
def page(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        context.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield context.new_page()
        context.pages[-1].screenshot(path=tmp_path / "last.png")
        browser.close()


def shows(where, *texts):
    from playwright.sync_api import expect

    for text in texts:
        expect(where.get_by_text(text).filter(visible=True).first).to_be_visible()


def follow(page, name):
    """A real click on a description's link, which opens another tab."""
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=name, exact=True).first.click()
    page.close()
    return opened.value


def runs_link(place):
    """A second `attnflow ui` says where the first one is."""
    assert place.start("ui").wait(60) == 0 and "already running" in place.errors
    return printed(place, r"MLflow: +(\S+)")


def test_an_empty_home_opens_on_model_training_and_a_second_ui_names_the_first(place, page):
    assert runs_link(place) == place.link
    page.goto(place.link)
    shows(page, "No runs logged")


def test_a_runs_first_link_works_while_it_trains_and_a_note_stays(place, page, request):
    from playwright.sync_api import expect

    run = place.start("run", *RECIPE, "name=live", "train.steps=100000", "train.seed=7")
    request.addfinalizer(run.terminate)
    link = printed(place, r"(http://\S+/experiments/\S+)")
    assert place.errors.index(link) < (place.errors + "download").index("download")
    client, record = mlflow_client(place.home), place.records()[-1]
    wait_until(lambda: "valid/loss" in client.get_run(record["run_id"]).data.metrics, every=1)
    status = place.start("status", log="status.txt")
    assert link in status.communicate(timeout=60)[0]

    page.goto(link)
    shows(page, record["name"], "Running", AWKWARD)
    page.get_by_role("button", name="Edit description").click()
    page.get_by_test_id("text-area").press("Control+End")
    page.keyboard.type("\n\nA note of my own.")
    with page.expect_response(re.compile("set-tag")):
        page.get_by_role("button", name="Save").click()
    page = follow(page, "Loss")
    expect(page.locator(".js-plotly-plot .scatterlayer path").first).to_be_attached()
    shows(page, "(train/loss)", "(valid/loss)")
    assert run.poll() is None

    run.send_signal(signal.SIGINT)
    assert run.wait(120) == 75
    page.goto(link)
    shows(page, "Killed", "A note of my own.")


def test_from_champion_one_click_leads_to_the_run_that_won_and_its_reason(place, page):
    from playwright.sync_api import expect

    first = place.run("run", *RECIPE)
    lost = place.run("run", *RECIPE, "train.steps=25", "registry.margin=90")
    won = place.run("run", *RECIPE, "train.steps=25", "registry.margin=-90")
    reason = won["stages"]["register"], printed(place, "version 2, (the new champion: .*)")
    assert reason[0]["champion"] and lost["registered"] == won["registered"]

    page.goto(f"{place.link.split('#')[0]}#/models/demo?workflowType=machine_learning")
    page.get_by_role("row", name="champion").get_by_role("link", name="Version 2").click()
    shows(page, reason[1], f"{won['scores']['test']['chrf']:.2f} ±")
    page = follow(page, won["name"])
    shows(page, won["run_id"], f"Version 2 became {reason[1]}")
    prefect = page.get_by_role("link", name="Prefect run").get_attribute("href")

    page = follow(page, "Report")
    report = page.frame_locator("iframe")
    shows(report, "What averaging gained", "Encoder-decoder attention", "step 15", AWKWARD)
    page.goto(prefect)
    log_in(page, (place.home / "prefect/password").read_text())
    shows(page, f"/runs/{won['run_id']}")

    page.goto(runs_link(place))
    shows(page, "scores/valid/bleu")
    for run in (first, lost, won):
        name = page.get_by_role("link", name=run["name"])
        assert name.evaluate("it => it.closest('.ag-cell').clientWidth > it.scrollWidth + 30")
    page.locator(".ag-header-select-all input").filter(visible=True).first.check()
    page.get_by_role("button", name="Compare", exact=True).click()
    shows(page, "Comparing 3 Runs")
    expect(page.get_by_role("row", name=re.compile(r"train\.steps .*25"))).to_be_attached()


def test_the_report_of_an_arabic_corpus_reads_from_the_right_and_names_its_lines(place, page):
    sides = {
        "en": [f"<b>Wi-Fi</b> {line}" for line in tiny.text("train", "en")[:400]],
        "ar": [
            f"<b>Wi-Fi</b> {x.lower().translate(ARABIC)}" for x in tiny.text("train", "de")[:400]
        ],
    }
    for code, lines in sides.items():
        (place.folder / f"text.{code}").write_text("\n".join(lines) + "\n")
    data = "data={source: en, target: ar, train: 'text.{lang}', valid: null, test: null}"
    place.run("run", *RECIPE, "name=arabic", data, "--until", "evaluate")
    page.goto(printed(place, r"(http://\S+/experiments/\S+)"))
    page = follow(page, "Report")
    example = page.frame_locator("iframe").locator("details[open] dl").first
    example.scroll_into_view_if_needed()
    where, source, reference, _ = example.locator("dd").all_text_contents()
    line = int(re.fullmatch(r".*text\.ar, line (\d+)", where)[1])
    assert (source, reference) == (sides["en"][line - 1], sides["ar"][line - 1])

    # The tag opens the sentence, so it is at the right, and it still reads </b> from the left.
    whole = example.locator("dd > bdi[dir=rtl]").first
    box, closing = whole.bounding_box(), whole.locator("bdi").nth(1)
    assert closing.bounding_box()["x"] > box["x"] + box["width"] / 2
    assert closing.evaluate("it => [it.textContent, getComputedStyle(it).direction]") == [
        "</b>",
        "ltr",
    ]


def test_a_sweep_that_ties_says_so_and_leads_to_its_runs_on_a_small_screen(place, page):
    result = place.run("sweep", *RECIPE, "--grid", "registry.margin=1,2")
    verdict = printed(place, "(A tie among 2 variants: .*)")
    page.goto(printed(place, r"Review: .*(http://\S+)"))
    shows(page, verdict)
    child = result["variants"][0]["runs"][0]
    box = page.get_by_role("link", name=child["name"]).bounding_box()
    assert box["x"] < 1200
    page = follow(page, "Report")
    shows(report := page.frame_locator("iframe"), verdict)
    page.goto(report.get_by_role("link", name=child["name"]).get_attribute("href"))
    shows(page, child["run_id"], "sweep={}")


def test_a_released_home_that_was_moved_shows_its_reports_and_a_killed_ui_leaves_no_mlflow(
    tmp_path, page
):
    with Workplace(tmp_path / "a b%20c?") as place:
        released.unpack(place.folder)
        server, link = serve(place)
        page.goto(link)
        page.get_by_role("link", name=(name := place.records()[0]["name"])).click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        shows(page.frame_locator("iframe"), name, "What averaging gained")

        assert place.processes("mlflow_app")
        server.kill()
        wait_until(lambda: all("prefect_app" in str(p.cmdline()) for p in place.processes()), 30)
