"""`--dry-run` refuses what a run would refuse at its start, and makes nothing."""

import hashlib

import pytest

from attnflow.infra.processes import free_port

WRONG = "0" * 64
DRY_RUNS = [("run", "--dry-run"), ("sweep", "--seeds", 1, 2, "--dry-run")]


@pytest.fixture
def recipe(tmp_path):
    """Writes a recipe, in another folder than the command's, with these checksums."""
    (tmp_path / "project/text").mkdir(parents=True)
    pairs = "".join(f"Sentence {n}.\tSatz {n}.\n" for n in range(50))
    (tmp_path / "project/text/pairs.tsv").write_text(pairs)

    def write(checksums="{}"):
        (tmp_path / "project/recipe.yaml").write_text(
            f"data: {{source: en, target: de, train: text/pairs.tsv, checksums: {checksums}}}"
        )
        return "project/recipe.yaml"

    write.sha256 = hashlib.sha256(pairs.encode()).hexdigest()
    return write


@pytest.mark.parametrize("words", [*DRY_RUNS, ("run",)])
@pytest.mark.parametrize("key", ["pairs.tsv", "text/pairs.tsv", "./text/../text/pairs.tsv"])
def test_a_local_file_is_held_to_its_checksum(command, recipe, key, words):
    error = command(words[0], recipe(f"{{{key}: '{WRONG}'}}"), *words[1:], status=2).err
    assert f"pairs.tsv: its sha256 checksum is {recipe.sha256}, not {WRONG}" in error


def test_the_right_checksum_passes_and_nothing_is_made(command, recipe, tmp_path):
    assert "would run" in command("run", recipe(f"{{pairs.tsv: {recipe.sha256}}}"), "--dry-run").out
    assert not (tmp_path / ".attnflow").exists()


@pytest.mark.parametrize(
    ("checksums", "message"),
    [
        ("{'https://example.org/a.tsv': abc}", "'abc' is not a checksum"),
        (f"{{text/piars.tsv: '{WRONG}'}}", "piars.tsv is not a file"),
    ],
)
def test_a_checksum_that_can_check_nothing_is_refused(command, recipe, checksums, message):
    assert message in command("run", recipe(checksums), "--dry-run", status=2).err


@pytest.mark.parametrize("words", DRY_RUNS)
def test_a_store_that_cannot_be_written_is_refused(command, recipe, words):
    store = "compute.storage=project/recipe.yaml/store"
    assert "cannot write to" in command(words[0], recipe(), store, *words[1:], status=2).err


@pytest.mark.parametrize("words", DRY_RUNS)
def test_a_server_that_does_not_answer_is_refused(command, recipe, monkeypatch, words):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    assert "MLFLOW_TRACKING_URI: no answer" in command(words[0], recipe(), *words[1:], status=1).err


def test_a_stage_that_the_recipe_lacks_cannot_be_rerun(command, recipe):
    error = command("run", recipe(), "--rerun", "pretrain", "--dry-run", status=2).err
    assert "There is no stage pretrain" in error
