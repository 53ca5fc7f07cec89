"""Each deployment file passes its own validator, and keeps the promises that the docs make."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from attnflow.infra import SWITCHES
from attnflow.pipelines.cli.parser import parse
from attnflow.pipelines.recipe.loading import load_recipe

DEPLOY = Path(__file__).resolve().parents[2] / "infra" / "deploy"
SECRETS = ("POSTGRES_PASSWORD", "S3_SECRET", "PREFECT_PASSWORD", "RAY_AUTH_TOKEN")
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def validate(program, *arguments, **variables):
    if not shutil.which(program, path=PATH):
        pytest.skip(f"needs {program} on PATH")
    return subprocess.run(
        [program, *map(str, arguments)],
        env={"PATH": PATH, **variables},
        cwd=DEPLOY,
        capture_output=True,
        text=True,
    )


def compose(secrets):
    """Compose's plugin is also a program, and this command of it needs no Docker engine."""
    arguments = ("--env-file", os.devnull, "config", "--format", "json")
    return validate("docker-compose", *arguments, **dict.fromkeys(secrets, "given"))


@pytest.fixture(scope="module")
def manifests():
    return {each["kind"]: each for each in YAML(typ="safe").load_all(DEPLOY / "kuberay.yaml")}


@pytest.mark.parametrize(
    ("program", "file"), [("hadolint", "Dockerfile"), ("shellcheck", "slurm.sbatch")]
)
def test_its_linter_finds_nothing(program, file):
    result = validate(program, file)
    assert (result.returncode, result.stdout) == (0, "")


def test_the_image_turns_every_call_out_off():
    pairs = re.findall(r"(\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text())
    variables = {name: value.strip('"') for name, value in pairs}
    assert variables.items() >= (SWITCHES | {"RAY_AUTH_MODE": "token"}).items()


def test_compose_accepts_its_file_and_publishes_on_loopback_only():
    result = compose(SECRETS)
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"].values()
    assert {port["host_ip"] for each in services for port in each.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.parametrize("secret", SECRETS)
def test_compose_has_no_default_for_a_secret(secret):
    result = compose(set(SECRETS) - {secret})
    assert result.returncode != 0
    assert secret in result.stderr


def test_the_pods_and_their_policy_fit_the_schemas_of_kubernetes(manifests):
    """KubeRay's own fields are not checked: only its operator's chart holds their schema."""
    schemas = pytest.importorskip("kubernetes_validate")
    job = manifests["RayJob"]["spec"]
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    pods = [
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}, "template": each}
        for each in [job["submitterPodTemplate"], *(group["template"] for group in groups)]
    ]
    for resource in [*pods, manifests["NetworkPolicy"]]:
        schemas.validate(resource, schemas.utils.latest_version(), strict=True)


def test_the_ray_job_runs_a_valid_recipe_on_no_more_gpus_than_it_has(manifests):
    job = manifests["RayJob"]["spec"]
    arguments = parse(job["entrypoint"].replace("'", "").split()[1:])
    _, most = load_recipe(arguments.recipe, arguments.overrides).compute.workers
    (group,) = job["rayClusterSpec"]["workerGroupSpecs"]
    (container,) = group["template"]["spec"]["containers"]
    assert most == group["replicas"] * container["resources"]["limits"]["nvidia.com/gpu"]
    assert job["rayClusterSpec"]["authOptions"] == {"mode": "token"}
