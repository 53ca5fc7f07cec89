"""With `attnflow ui` running, a second user gets nothing, and the owner's links open."""

import hashlib
import json
import re
import shutil
import stat
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
from commands import SMALL, Workplace, mlflow_client, wait_until
from filelock import FileLock
from other_user import as_other_user, needs_other_user
from prefect_server import log_in, needs_chromium

pytestmark = [pytest.mark.slow, needs_other_user]
REFUSED = "This server answers only the user who started it."
PRIVATE_WORDS = "a-customers-name"


def printed(place, pattern, log):
    return wait_until(lambda: re.search(pattern, (place.folder / log).read_text()), every=0.5)[1]


def is_idle(process):
    before = process.cpu_times().user
    time.sleep(2)
    return process.cpu_times().user - before < 0.05


@pytest.fixture(scope="module")
def place():
    """A project that everybody can enter, with an open home, where `ui` and `run` start at once."""
    with TemporaryDirectory(dir="/tmp") as folder, Workplace(folder) as place:
        place.folder.chmod(0o755)
        place.home.mkdir(mode=0o755)
        recipe = f"extends: demo\nname: demo\ndescription: {PRIVATE_WORDS}\n"
        (place.folder / "recipe.yaml").write_text(recipe)
        with FileLock(place.home / "mlflow.lock"):
            place.ui = place.start("ui", log="ui.txt")
            (server, *_) = wait_until(lambda: place.processes("mlflow_app"))
            wait_until(lambda: (place.home / "mlflow.db").exists() or is_idle(server))
            place.made_database_under_lock = (place.home / "mlflow.db").exists()
            run = place.start("run", "recipe.yaml", *SMALL, "compute.threads=1", "--json")
        wait_until(lambda: place.processes("ray::") or run.poll() is not None, every=0.5)
        place.during_run = look_around(place)
        place.result = json.loads(run.communicate(timeout=900)[0])
        assert run.returncode == 0, place.errors
        printed(place, "(Ctrl-C)", "ui.txt")
        place.mlflow = printed(place, r"MLflow: +(http://[\d.:]+)", "ui.txt")
        place.prefect = printed(place, r"Prefect: +(http://[\d.:]+)", "ui.txt")
        yield place


def look_around(place):
    """What the second user sees of a running run, and the secrets that it must not hold."""
    scratch, processes = Path(place.records()[0]["scratch"]), place.processes()
    files = [f"/proc/{each.pid}/{name}" for each in processes for name in ("cmdline", "environ")]
    token = place.processes("raylet")[0].environ()["RAY_AUTH_TOKEN"]
    return {
        "scratch": as_other_user("ls", scratch).stderr,
        "processes": as_other_user("cat", *files).stdout,
        "secrets": [token, (place.home / "prefect/password").read_text(), PRIVATE_WORDS],
    }


def curl(*words):
    return as_other_user("curl", "--silent", *words).stdout


def artifacts(place):
    files = filter(Path.is_file, (place.home / "mlflow-artifacts").rglob("*"))
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in files}


def test_the_server_waits_for_whoever_is_making_mlflows_database(place):
    assert not place.made_database_under_lock
    assert place.result["registered"] == "models:/demo/1"


def test_no_file_of_the_home_can_be_read_or_written(place):
    assert as_other_user("cat", place.folder / "recipe.yaml").returncode == 0
    assert stat.S_IMODE(place.home.stat().st_mode) == 0o700
    assert not as_other_user("cat", *filter(Path.is_file, place.home.rglob("*"))).stdout
    assert "Permission denied" in as_other_user("touch", place.home / "new").stderr


def test_a_running_run_shows_nothing_in_its_scratch_folder_or_its_processes(place):
    seen = place.during_run
    assert "Permission denied" in seen["scratch"] and "raylet" in seen["processes"]
    assert not [secret for secret in seen["secrets"] if secret in seen["processes"]]


def test_mlflow_answers_its_owner_on_every_kind_of_route_and_nobody_else(place):
    before, run = artifacts(place), place.result["run_id"]
    weights = next(file for file in before if file.name == "model.safetensors")
    stored = weights.relative_to(place.home / "mlflow-artifacts")
    pages = [
        "/",
        "/health",
        "/api/2.0/mlflow/registered-models/search",
        f"/ajax-api/2.0/mlflow/runs/get?run_id={run}",
        f"/get-artifact?run_uuid={run}&path=recipe.yaml",
        f"/api/2.0/mlflow-artifacts/artifacts/{stored}",
        "/model-versions/get-artifact?name=demo&version=1&path=MLmodel",
    ]
    for page in pages:
        assert httpx.get(place.mlflow + page, trust_env=False, timeout=60).is_success, page
        assert curl(place.mlflow + page) == REFUSED
    changes = [
        ("PUT", f"/api/2.0/mlflow-artifacts/artifacts/{stored}", {}),
        ("POST", "/graphql", {"query": "{__typename}"}),
        ("POST", "/api/2.0/mlflow/experiments/create", {"name": "theirs"}),
        (
            "DELETE",
            "/api/2.0/mlflow/registered-models/alias",
            {"name": "demo", "alias": "champion"},
        ),
    ]
    for method, page, body in changes:
        assert curl("-X", method, "--json", json.dumps(body), place.mlflow + page) == REFUSED
    client = mlflow_client(place.home)
    assert artifacts(place) == before and client.get_experiment_by_name("theirs") is None
    assert list(client.get_registered_model("demo").aliases) == ["champion"]


def test_prefect_refuses_another_user_who_has_learnt_its_password(place):
    password, page = (place.home / "prefect/password").read_text(), "/api/admin/version"
    login = tuple(password.split(":"))
    assert httpx.get(place.prefect + page, auth=login, trust_env=False, timeout=60).is_success
    assert curl("--user", password, place.prefect + page) == REFUSED


def test_prefect_lists_its_kinds_of_worker_from_its_own_copy(place):
    import prefect

    view = "views/aggregate-worker-metadata"
    bundled = Path(prefect.__file__).parent / f"server/api/collections_data/{view}.json"
    login = tuple((place.home / "prefect/password").read_text().split(":"))
    answer = httpx.get(f"{place.prefect}/api/collections/{view}", auth=login, trust_env=False)
    assert answer.json() == json.loads(bundled.read_bytes())


def test_the_owners_python_client_needs_only_the_address(place):
    code = f"""
import os
os.environ["MLFLOW_TRACKING_URI"] = "{place.mlflow}"
import attnflow
print(len(attnflow.load("models:/demo@champion").translate(["A dog."])))
"""
    assert place.python(code).communicate(timeout=300)[0] == "1\n", place.errors


@needs_chromium
def test_the_owners_links_open_in_a_browser_and_a_page_on_another_port_changes_nothing(
    place, tmp_path
):
    from playwright.sync_api import expect, sync_playwright

    status = place.start("status", place.result["name"], log="status.txt").communicate(timeout=60)
    link, run = re.search(r"http://\S+/experiments/\S+", status[0])[0], place.result["run_id"]
    (tmp_path / "index.html").write_text(f'<a href="{link}">The run</a>')
    site = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=site.serve_forever, daemon=True).start()
    with site, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context()
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        context.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page = context.new_page()

        page.goto(printed(place, r"MLflow: +(\S+)", "ui.txt"))
        expect(page.get_by_text("Experiments").first).to_be_visible()

        page.goto(f"http://127.0.0.1:{site.server_port}/")
        create = f"{place.mlflow}/ajax-api/2.0/mlflow/experiments/create"
        send = """url => fetch(url, {
            method: "POST", headers: {"Content-Type": "application/json"}, body: '{"name": "x"}'
        }).then(answer => answer.status, () => "blocked")"""
        assert page.evaluate(send, create) == "blocked"
        assert mlflow_client(place.home).get_experiment_by_name("x") is None

        page.get_by_role("link", name="The run").click()
        expect(page.get_by_text(run).first).to_be_visible()
        assert page.evaluate(send, create) == 200
        prefect = page.get_by_role("link", name="Prefect run").get_attribute("href")
        report = page.get_by_role("link", name="Report", exact=True).first.get_attribute("href")
        page.goto(f"{place.mlflow}/{report}")
        expect(page.frame_locator("iframe").get_by_text(PRIVATE_WORDS).first).to_be_visible()

        page.goto(prefect)
        log_in(page, (place.home / "prefect/password").read_text())
        expect(page.get_by_text(f"/runs/{run}").first).to_be_visible()
        browser.close()
        site.shutdown()


def test_once_all_has_stopped_another_host_need_not_wait(place):
    assert list(place.home.glob("**/*.db-hosts/*"))
    place.ui.terminate()
    place.ui.wait(120)
    assert not list(place.home.glob("**/*.db-hosts/*"))
