import gzip
import json
import re
import subprocess
import sys
from itertools import chain

import pytest

from attnflow.pipelines.cli import main

SYSTEMS, REFERENCES = (
    ("hyp.UEdin", "hyp.ICL", "hyp.Online-G"),
    ("ref.A", "ref.C"),
)
METRICS = {
    ("bleu", "chrf", "ter"): ["-m", "bleu", "chrf", "ter"],
    ("chrfpp",): ["-m", "chrf", "--chrf-word-order", "2"],
}


def sacrebleu(systems, references, flags):
    """The figures of the command's own paired test, as its table has them."""
    command = [sys.executable, "-m", "sacrebleu", *references, "-i", *systems, "--paired-bs"]
    done = subprocess.run([*command, "-f", "text", "-w", "4", *flags], capture_output=True)
    table = done.stdout.decode()
    intervals = re.findall(r"([\d.]+) \(([\d.]+) ± ([\d.]+)\)", table)
    return intervals, re.findall(r"\(p = ([\d.]+)\)", table)


@pytest.mark.parametrize(
    ("systems", "lines"), [(2, 20), pytest.param(3, None, marks=pytest.mark.slow)]
)
def test_intervals_and_p_values_equal_the_sacrebleu_commands(
    corpora, tmp_path, monkeypatch, capsys, systems, lines
):
    monkeypatch.chdir(tmp_path)
    for name in (*SYSTEMS, *REFERENCES):
        with gzip.open(corpora / f"wmt/wmt21-systems/newstest2021.en-de.{name}.de.gz") as file:
            (tmp_path / name).write_bytes(b"".join(file.readlines()[:lines]))
    options = "--json", "--metrics", *chain(*METRICS)  # unasked, a slow TER is left out
    main(["score", *SYSTEMS[:systems], *(f"--ref={name}" for name in REFERENCES), *options])
    ours = json.loads(capsys.readouterr().out)["systems"]

    for keys, flags in METRICS.items():
        intervals = [
            tuple(f"{system[key + part]:.4f}" for part in ("", "_mean", "_ci"))
            for system in ours
            for key in keys
        ]
        p_values = [f"{system[key + '_p']:.4f}" for system in ours[1:] for key in keys]
        assert (intervals, p_values) == sacrebleu(SYSTEMS[:systems], REFERENCES, flags)
