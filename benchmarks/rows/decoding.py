"""Beam 4 on test2016, beside CTranslate2 with the same weights."""

import gzip
import shutil
from operator import eq

from bench import Bench, Failed
from corpus import FILES
from sacrebleu import corpus_bleu

WHAT = "beam 4, sentences/s"
CHECKED = "ours, checking and mending the text"


def decoding(bench: Bench) -> None:
    options, results, exported = bench.options, bench.results, bench.work / "ctranslate2"
    if not (model := options.model or bench.model).exists():
        raise Failed("decoding needs a model: give --model, or run the row `commands` first")
    shutil.rmtree(exported, ignore_errors=True)
    bench.output(bench.start("export", model, "--format", "ctranslate2", "-o", exported))
    texts, references = (
        gzip.decompress((options.data / FILES[name]).read_bytes()).decode().splitlines()
        for name in ("test.en", "test.de")
    )
    # It can share each batch among its threads, as we do, or give each thread batches of its own.
    contenders = {CHECKED: {"checked": True}, "ours": {}} | {
        f"CTranslate2 ({n} x {options.threads // n} threads)": {
            "exported": str(exported),
            "replicas": n,
            "threads": options.threads // n,
        }
        for n in sorted({1, options.threads})
    }
    rates, outputs = [], {}
    for order in bench.rounds(list(contenders), usual=3):
        rates.append({})
        for who in order:
            task = {"texts": texts, "model": str(model), **contenders[who]}
            # Without the training workers' environment, as in a program that loads a model.
            if result := bench.trial(who, "decoders", task, "plain"):
                rates[-1][who], outputs[who] = len(texts) / result["seconds"], result["outputs"]
                results.add(WHAT, who, rates[-1][who])
        if (checked := rates[-1].pop(CHECKED, None)) and "ours" in rates[-1]:
            results.add(WHAT, f"{CHECKED} / ours", checked / rates[-1]["ours"], "at least 0.95")
    results.compare(WHAT, rates, max, "at least 1")
    for who, lines in outputs.items():
        results.add("beam 4, test BLEU", who, corpus_bleu(lines, [references]).score)
        if who not in ("ours", CHECKED) and "ours" in outputs:
            same = 100 * sum(map(eq, lines, outputs["ours"])) / len(lines)
            results.add("beam 4, % of outputs the same as ours", who, same, "100")
