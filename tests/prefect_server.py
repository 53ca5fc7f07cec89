"""Prefect's API and UI, as a user's program and browser reach them."""

import re
import shutil
import sys
from contextlib import contextmanager

import httpx
import pytest
from commands import wait_until

from attnflow.infra import SWITCHES
from attnflow.infra.processes import free_port

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


class Prefect:
    def __init__(self, address, password=None):
        self.address, self.password = address, password
        auth = tuple(password.split(":")) if password else None
        self.api = httpx.Client(base_url=f"{address}/api", auth=auth, timeout=60, trust_env=False)

    @classmethod
    def of(cls, place, log="stderr.txt"):
        """The home's own server, from what `ui` or `schedule` says of it."""
        pattern = r"Prefect: +(\S+)\nPassword: in (\S+)"
        said = wait_until(lambda: re.search(pattern, (place.folder / log).read_text()), every=0.5)
        return cls(said[1], (place.folder / said[2]).read_text())

    def post(self, path, **body):
        def answer():  # with 503, a busy database asks to be asked again
            return (reply := self.api.post(path, json=body)).status_code != 503 and reply

        return wait_until(answer, every=1).raise_for_status().json()

    def run(self, id):
        return self.api.get(f"flow_runs/{id}").raise_for_status().json()

    def of_run(self, kind, id):
        """Its `task_runs` or `artifacts`."""
        return self.post(f"{kind}/filter", flow_runs={"id": {"any_": [id]}})

    def log(self, id):
        entries = self.post("logs/filter", logs={"flow_run_id": {"any_": [id]}})
        return "\n".join(entry["message"] for entry in entries)

    def events(self, id):
        """The names of a flow run's attnflow events, once one is stored."""
        asked = {"event": {"prefix": ["attnflow."]}, "resource": {"id": [f"prefect.flow-run.{id}"]}}
        found = wait_until(lambda: self.post("events/filter", filter=asked)["events"], 60, every=1)
        return sorted(each["event"] for each in found)

    def set_state(self, id, kind):
        return self.post(f"flow_runs/{id}/set_state", state={"type": kind})

    def reach(self, id, *states):
        return wait_until(lambda: (run := self.run(id))["state_type"] in states and run, every=1)

    @contextmanager
    def browser(self, screenshot):
        """A page on which the password has been given."""
        from playwright.sync_api import expect, sync_playwright

        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
            page.set_default_timeout(45_000)
            expect.set_options(timeout=45_000)
            try:
                page.goto(self.address)
                log_in(page, self.password)
                yield page
            finally:
                page.screenshot(path=screenshot)
                browser.close()


def log_in(page, password):
    page.locator("input[type=password]").fill(password)
    page.get_by_role("button", name="Login").click()
    page.wait_for_url(lambda url: "login" not in url)


def press(page, button):
    """One of the buttons in the menu of a flow run's page, and its confirmation."""
    page.reload()
    page.locator("main [aria-haspopup=menu]").first.click()
    page.get_by_role("menuitem", name=button).click()
    dialog = page.get_by_role("alertdialog").or_(page.get_by_role("dialog"))
    with page.expect_response(re.compile("set_state|resume")):
        dialog.get_by_role("button", name=re.compile(f"^{button}")).last.click()


def separate_server(place, python=("-m", "prefect")):
    """Start one as its own docs say, outside the home. It ends with the place."""
    port, folder = free_port(), place.folder / "prefect"
    place.environment |= SWITCHES | {"PREFECT_HOME": str(folder)}
    place.environment["PREFECT_SERVER_UI_ENABLED"] = "false"
    place.spawn([sys.executable, *python, "server", "start", f"--port={port}"], "server.txt")
    server = Prefect(f"http://127.0.0.1:{port}")

    def answers():
        try:
            return server.api.get("health").is_success
        except httpx.TransportError:
            return False

    wait_until(answers, every=1)
    return server
