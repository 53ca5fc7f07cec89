"""A real schedule, fired by the clock, and retried in a real browser."""

import re
import shutil
import signal

import httpx
import pytest
import tiny
from commands import SMALL, Workplace, wait_until

pytestmark = pytest.mark.slow


def write_corpus(place, pairs):
    rows = zip(*(tiny.text("train", code)[:pairs] for code in ("en", "de")), strict=True)
    (place.folder / "memory.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows))


def ended(place, count):
    def enough():
        records = [record for record in place.records() if record["settled"]]
        return records[count - 1] if len(records) >= count else None

    return wait_until(enough, 600, every=0.5)


def ran(record):
    return [name for name, stage in record["stages"].items() if stage["state"] == "ran"]


def retry_in_browser(page_url):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(90_000)
        page.goto(page_url)
        page.locator("main [aria-haspopup=menu]").first.click()
        page.get_by_role("menuitem", name="Retry").click()
        with page.expect_response(re.compile("set_state")):
            page.get_by_role("alertdialog").get_by_role("button", name="Retry").click()
        browser.close()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_schedule_trains_idles_retrains_and_a_failed_run_is_retried_from_the_ui(tmp_path):
    with Workplace(tmp_path) as place:
        write_corpus(place, 2000)
        rule = tmp_path / "rule.py"
        rule.write_text("def keep(source, target):\n    return True\n")
        recipe = "demo", *SMALL, "data.train=memory.tsv", "clean.filter=rule.py:keep"
        server = place.start("schedule", *recipe, "--cron", "* * * * *", "--timezone", "Asia/Tokyo")

        assert "train" in ran(ended(place, 1)), place.errors
        assert ran(ended(place, 2)) == []
        write_corpus(place, 3000)
        third = ended(place, 3)
        assert "train" in ran(third) and third["registered"] == "models:/demo/2"

        code = rule.read_text()
        rule.unlink()
        failed = wait_until(
            lambda: [r for r in place.records() if r["state"] == "failed"], every=0.5
        )[0]
        prefect = re.search(r"http://127\.0\.0\.1:\d+", place.errors)[0]
        assert "rule.py" in failed["cause"]
        deployment = httpx.post(f"{prefect}/api/deployments/filter", json={}).json()[0]
        # No further run may fire, or it would take the schedule's one slot from the retry.
        schedule = f"{prefect}/api/deployments/{deployment['id']}/schedules/"
        schedule += deployment["schedules"][0]["id"]
        httpx.patch(schedule, json={"active": False}).raise_for_status()
        rule.write_text(code)
        flow_run = f"{prefect}/api/flow_runs/{failed['flow_run_id']}"
        wait_until(lambda: httpx.get(flow_run).json()["state_type"] == "FAILED", every=1)
        retry_in_browser(f"{prefect}/v2/runs/flow-run/{failed['flow_run_id']}")
        wait_until(lambda: httpx.get(flow_run).json()["state_type"] == "COMPLETED", every=1)
        (retried,) = [r for r in place.records() if r["flow_run_id"] == failed["flow_run_id"]]
        assert (retried["state"], retried["attempt"], retried["run_id"]) == (
            "finished",
            2,
            failed["run_id"],
        )

        listing = place.start("schedule", "--list").communicate()[0]
        assert listing.startswith('demo  "* * * * *" (Asia/Tokyo)')
        server.send_signal(signal.SIGINT)
        server.wait(60)
        assert place.start("schedule", "--remove", "demo").wait() == 0
        assert place.start("schedule", "--list").communicate()[0] == "No schedules.\n"
        assert not place.processes()
