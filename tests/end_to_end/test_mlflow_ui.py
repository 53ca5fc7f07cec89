"""What a researcher does in MLflow's real UI, in a real browser. The tests share one project."""

import re
import shutil
import signal

import pytest
import released
import tiny
from commands import SMALL, Workplace, mlflow_client, wait_until
from prefect_server import log_in, needs_chromium

from attnflow.infra.tracking.tracker import Tracker

pytestmark = [pytest.mark.slow, needs_chromium]

AWKWARD = "=1+1 <b>b</b> **c** $x$"
ARABIC = str.maketrans("abcdefghijklmnopqrstuvwxyzäöüß", "ابتثجحخدذرزسشصضطظعغفقكلمنهويءة")
# Of the first reference in samples.txt: whether its opening tag is right of its last letter.
IS_FIRST_WORD_AT_THE_RIGHT = """() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT)
    while (!/reference .*Wi-Fi/.test(texts.nextNode().data));
    const node = texts.currentNode, line = /reference .*/.exec(node.data)
    const x = offset => {
        const range = document.createRange()
        range.setStart(node, line.index + offset)
        range.setEnd(node, line.index + offset + 1)
        return range.getBoundingClientRect().x
    }
    return x(line[0].indexOf("Wi-Fi")) > x(line[0].length - 4)
}"""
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
        context = browser.new_context(viewport={"width": 1280, "height": 800})
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        context.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield context.new_page()
        picture(context.pages[-1], tmp_path / "last")
        browser.close()


def shows(where, *texts):
    from playwright.sync_api import expect

    for text in texts:
        expect(where.get_by_text(text).filter(visible=True).first).to_be_visible()


def picture(page, path):
    page.screenshot(path=f"{path}.png")


def add_note(page, words, before_saving=lambda: None):
    page.get_by_role("button", name="Edit description").click()
    page.get_by_test_id("text-area").press("Control+End")
    page.keyboard.type(f"\n\n{words}")
    before_saving()
    with page.expect_response(re.compile("set-tag")):
        page.get_by_role("button", name="Save").click()


def listed_runs(page, count):
    from playwright.sync_api import expect

    shows(page, "scores/valid/bleu")
    expect(page.get_by_role("gridcell").get_by_role("link", name="demo-")).to_have_count(count)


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


def test_an_empty_home_opens_on_its_experiments_and_a_second_ui_names_the_first(place, page):
    assert runs_link(place) == place.link
    page.goto(place.link)
    shows(page, "Default")
    assert "/experiments?" in page.url


def test_a_runs_first_link_works_while_it_trains_and_a_stale_note_erases_nothing(
    place, page, request, tmp_path
):
    from playwright.sync_api import expect

    run = place.start("run", *RECIPE, "name=live", "train.steps=100000", "train.seed=7")
    request.addfinalizer(run.terminate)
    link = printed(place, r"(http://\S+/experiments/\S+)")
    assert place.errors.index(link) < (place.errors + "download").index("download")
    assert "attnflow ui" not in place.errors
    client, record = mlflow_client(place.home), place.records()[-1]
    wait_until(lambda: "valid/loss" in client.get_run(record["run_id"]).data.metrics, every=1)
    status = place.start("status", log="status.txt")
    assert link in status.communicate(timeout=60)[0]

    page.goto(link)
    shows(page, record["name"], "Running", AWKWARD)
    add_note(page, "A note of my own.")
    page = follow(page, "Loss")
    expect(page.locator(".js-plotly-plot .scatterlayer path").first).to_be_attached()
    shows(page, "(train/loss)", "(valid/loss)")
    assert run.poll() is None

    def stop():
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 75
        ended = Tracker(client, record["run_id"])  # A finished run would write its scores so.
        ended.describe("valid BLEU 12.3")
        assert ended.wait(60)

    page.goto(link)
    add_note(page, "Saved after the end.", before_saving=stop)
    shows(page, "valid BLEU 12.3")
    page.reload()
    shows(page, "Killed", "valid BLEU 12.3", "A note of my own.", "Saved after the end.")
    picture(page, tmp_path / "note")


def test_from_champion_one_click_leads_to_the_run_that_won_and_its_reason(place, page, tmp_path):
    from playwright.sync_api import expect

    first = place.run("run", *RECIPE)
    lost = place.run("run", *RECIPE, "train.steps=25", "registry.margin=90")
    page.goto(printed(place, r"(http://\S+/experiments/\S+)"))
    shows(page, "Lost · valid BLEU", "Version 2 did not become the champion: valid BLEU")
    picture(page, tmp_path / "lost-run")
    page = follow(page, "Model")
    shows(page, "Lost. Version 2 did not become the champion: valid BLEU")
    picture(page, tmp_path / "lost-version")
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

    page.goto(printed(place, r"(http://\S+/experiments/\S+)"))
    page = follow(page, "All runs")
    listed_runs(page, 3)
    picture(page, tmp_path / "all-runs")
    assert runs_link(place).split("#")[1].split("?")[0] in page.url
    for run in (first, lost, won):
        name = page.get_by_role("link", name=run["name"])
        assert name.evaluate("it => it.closest('.ag-cell').clientWidth > it.scrollWidth + 30")
    page.locator(".ag-header-select-all input").filter(visible=True).first.check()
    page.get_by_role("button", name="Compare", exact=True).click()
    shows(page, "Comparing 3 Runs")
    expect(page.get_by_role("row", name=re.compile(r"train\.steps .*25"))).to_be_attached()


def test_the_pages_tell_of_a_rollback_and_of_its_end(place, page, tmp_path):
    from playwright.sync_api import expect

    address = place.link.split("#")[0]

    def give_champion_to(number):
        page.goto(f"{address}#/models/demo/versions/{number}?workflowType=machine_learning")
        page.reload()
        page.get_by_role("button", name="Add", exact=True).first.click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_role("combobox").fill("champion")
        page.keyboard.press("Enter")
        dialog.get_by_text("Add/Edit alias").click()  # This closes the list of choices.
        with page.expect_response(re.compile("registered-models/alias")):
            dialog.get_by_role("button", name="Save aliases").click()

    give_champion_to(1)
    shows(page, "Chosen. A person gave champion to version 1, and has rolled back version 2.")
    picture(page, tmp_path / "chosen")
    won = [record for record in place.records() if record["won"]][-1]
    page.goto(f"{address}#/experiments/{won['experiment_id']}/runs/{won['run_id']}")
    shows(page, "Rolled back · valid BLEU", "A person took champion from version 2")
    picture(page, tmp_path / "rolled-back-run")
    expect(page.get_by_text("Rolled back · valid BLEU")).to_be_in_viewport()
    expect(page.get_by_text("As it stands: A person took")).to_be_in_viewport()
    give_champion_to(2)
    expect(page.locator("p", has_text="Won. Version 2 became the new champion")).to_be_visible()
    assert "A person took" not in page.inner_text("body")
    picture(page, tmp_path / "given-back")


def test_the_report_of_an_arabic_corpus_reads_from_the_right_and_names_its_lines(
    place, page, tmp_path
):
    sides = {
        "en": [f"<b>Wi-Fi</b> {line}" for line in tiny.text("train", "en")[:400]],
        "ar": [
            f"<b>Wi-Fi</b> {x.lower().translate(ARABIC)}" for x in tiny.text("train", "de")[:400]
        ],
    }
    sides["en"] += ["<b>Copy</b> of this.", "Too long. " * 30]
    sides["ar"] += ["<b>Copy</b> of this.", "ا"]
    for code, lines in sides.items():
        (place.folder / f"text.{code}").write_text("\n".join(lines) + "\n")
    data = "data={source: en, target: ar, train: 'text.{lang}', valid: null, test: null}"
    place.run("run", *RECIPE, "name=arabic", data, "--until", "evaluate")
    page.goto(printed(place, r"(http://\S+/experiments/\S+)"))
    link = page.url
    page = follow(page, "Samples")
    shows(page, "reference")
    picture(page, tmp_path / "samples")
    assert page.evaluate(IS_FIRST_WORD_AT_THE_RIGHT)
    page.goto(link)
    page = follow(page, "Report")
    report = page.frame_locator("iframe")
    for name in ("Tags, numbers, terms and repetition", "Outcome"):
        report.get_by_text(name).first.evaluate("it => it.scrollIntoView()")
        picture(page, tmp_path / name[:4])
    is_cut = (
        "tables => tables.filter(it => it.scrollWidth > it.clientWidth).map(it => it.innerText)"
    )
    assert report.locator(".wide").evaluate_all(is_cut) == []
    copy = report.locator("td bdi", has_text="<b>Copy</b> of this.")
    assert copy.evaluate_all("all => all.map(it => it.dir)") == ["ltr", "ltr"]
    shows(report, "Too long. …")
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


def test_a_sweep_that_ties_says_so_and_leads_to_its_runs_on_a_small_screen(place, page, tmp_path):
    from playwright.sync_api import expect

    result = place.run("sweep", *RECIPE, "--grid", "registry.margin=1,2")
    verdict = printed(place, "(Best of 2 variants: a tie between .*)")
    page.goto(link := printed(place, r"Review: .*(http://\S+)"))
    shows(page, verdict)
    picture(page, tmp_path / "sweep")
    child = result["variants"][1]["runs"][0]
    page = follow(page, "Report")
    shows(report := page.frame_locator("iframe"), verdict)
    assert not report.get_by_role("link").count()  # In this frame, none would work.
    details = report.locator("details", has_text=child["run_id"])
    details.locator("summary").click()
    expect(details.get_by_text(child["name"])).to_be_visible()
    picture(page, tmp_path / "in-the-frame")
    page.goto(details.locator(".address").inner_text())
    shows(page, child["run_id"], "sweep={}")

    page.goto(link)
    page = follow(page, "Sweep's runs")
    listed_runs(page, 2)
    picture(page, tmp_path / "its-runs")
    page.get_by_role("link", name=child["name"]).click()
    shows(page, child["run_id"])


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
