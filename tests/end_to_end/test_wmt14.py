"""The paper's recipe at its real model and batch size, on small stand-ins for its archives."""

import gzip
import hashlib
import io
import tarfile

import pytest
from commands import Workplace, mlflow_client

pytestmark = pytest.mark.slow
MEMBERS = {
    "training-parallel-europarl-v7.tgz": "training/europarl-v7.de-en",
    "training-parallel-commoncrawl.tgz": "commoncrawl.de-en",
    "training-parallel-nc-v9.tgz": "training/news-commentary-v9.de-en",
}


def pack(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, lines in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content := "".join(lines).encode())
            archive.addfile(entry, io.BytesIO(content))
    return f"{path.name}: '{hashlib.sha256(path.read_bytes()).hexdigest()}'"


def test_wmt14_en_de_base_runs_every_stage(corpora, tmp_path):
    def lines(name):
        with gzip.open(corpora / f"{name}.gz", "rt", newline="\n") as file:
            return file.readlines()

    def both(stem, name, rows):
        return {f"{stem}.{code}": lines(f"{name}.{code}")[rows] for code in ("en", "de")}

    texts = (
        ("multi30k/train", slice(None)),
        ("wmt/newstest2013", slice(8, None)),
        ("wmt/newstest2014.en-de", slice(8, None)),
    )
    archives = {
        name: both(stem, *text) for (name, stem), text in zip(MEMBERS.items(), texts, strict=True)
    }
    archives["dev.tgz"] = both("dev/newstest2013", "wmt/newstest2013", slice(8))
    sgml = [f"test-full/newstest2014-deen-{side}.sgm" for side in ("src.en", "ref.de")]
    archives["test-full.tgz"] = {name: [*lines(f"wmt/{name}")[:8], "</p></doc>"] for name in sgml}
    checksums = [pack(tmp_path / name, members) for name, members in archives.items()]

    with Workplace(tmp_path) as place:
        stand_ins = "data.mirror=.", f"data.checksums={{{', '.join(checksums)}}}"
        few_steps = "train.steps=2", "train.checkpoint_every=1"
        result = place.run("run", "wmt14-en-de-base", *stand_ins, *few_steps, timeout=3000)
    assert [stage["state"] for stage in result["stages"].values()] == ["ran"] * 9
    assert {"bleu", "paper_bleu"} <= result["scores"]["newstest2014"].keys()
    run = mlflow_client(place.home).get_run(result["run_id"]).data
    assert round(run.metrics["model/parameters"] / 1e6, 1) == 63.1
    assert run.params["train.batch_tokens"] == "25000"
    print(place.errors)
