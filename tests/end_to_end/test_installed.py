import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest
from commands import Workplace, wait_until
from prefect_server import Prefect

ROOT = Path(__file__).parents[2]
PACKAGES = ("model", "data", "infra", "pipelines")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder into which a freshly built wheel has been unpacked."""
    folder = tmp_path_factory.mktemp("wheel")
    litter = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, folder / "source", ignore=litter)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def demo(installed, tmp_path_factory):
    with Workplace(tmp_path_factory.mktemp("user") / "my work", PYTHONPATH=str(installed)) as place:
        for name in ("model.py", "data.py"):
            (place.folder / name).write_text(
                "raise SystemExit('the user\\'s own file was imported')"
            )
        calls = "-e", "trace=connect,bind", "-o", "calls.txt"
        tracer = ["strace", "-f", "--seccomp-bpf", *calls] if shutil.which("strace") else []
        yield place, place.run("run", "demo", "compute.threads=1", before=tracer)


def test_the_wheel_holds_every_module_and_recipe(installed):
    def files(root):
        found = (path for name in PACKAGES for path in (root / name).rglob("*"))
        ours = (
            p
            for p in found
            if p.suffix == ".py" or ("pipelines" in p.parts and p.suffix in (".yaml", ".html"))
        )
        return {path.relative_to(root) for path in ours}

    assert files(installed / "attnflow") == files(ROOT)


def test_the_demo_learns_beside_a_users_own_modules_and_leaves_no_process(demo):
    place, result = demo
    assert result["scores"]["test"]["bleu"] >= 90
    assert result["stages"]["train"]["tokens_per_second"] > 0
    assert "synthetic" in place.errors and "attnflow translate" in place.errors
    assert len(place.errors.splitlines()) < 40  # none of the engines' chatter
    assert not place.processes()
    assert {path.name for path in place.folder.iterdir()} - {"calls.txt", "stderr.txt"} == {
        ".attnflow",
        "data.py",
        "model.py",
    }


def test_the_readmes_first_sentence_is_one_that_the_demo_knows(demo):
    sentence = re.search(
        r'echo "(.*)" \| attnflow translate demo', (ROOT / "README.md").read_text()
    )
    output, _ = demo[0].start("translate", "demo", sentence[1]).communicate()
    assert output == "Das Kind sieht den Freund.\n"


def test_it_calls_no_outside_address_and_listens_on_none(demo):
    calls = demo[0].folder / "calls.txt"
    if not calls.exists():
        pytest.skip("needs strace")
    addresses = set(re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"([^"]+)"', calls.read_text()))
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_ui_serves_the_run_in_mlflow_and_prefect_until_ctrl_c(demo):
    place, result = demo
    command = place.start("ui")
    wait_until(lambda: "Ctrl-C" in place.errors or command.poll() is not None)
    mlflow, prefect = re.findall(r"http://127\.0\.0\.1:\d+", place.errors)
    run = httpx.get(
        f"{mlflow}/api/2.0/mlflow/runs/get", params={"run_id": result["run_id"]}, timeout=60
    )
    assert run.json()["run"]["info"]["run_name"] == result["name"]
    assert httpx.post(f"{prefect}/api/flow_runs/filter", json={}, timeout=60).status_code == 401
    flow_runs = Prefect.of(place).post("flow_runs/filter")
    assert [(each["name"], each["state_type"]) for each in flow_runs] == [
        (result["name"], "COMPLETED")
    ]
    command.terminate()
    assert command.wait(60) == 0 and not place.processes()
