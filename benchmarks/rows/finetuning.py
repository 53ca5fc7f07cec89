"""Fine-tuning t5-small, beside the trainer of `transformers`."""

from bench import Bench

MODEL = "google-t5/t5-small"


def finetuning(bench: Bench) -> None:
    files = [str(bench.options.data / f"train.{language}.gz") for language in ("en", "de")]
    task, rounds = {"model": MODEL, "files": files, "seconds": 4 * bench.options.seconds}, []
    for order in bench.rounds(["ours", "Seq2SeqTrainer"], usual=3):
        rounds.append({})
        for who in order:
            if result := bench.trial(who, "finetuning", task | {"who": who}):
                rounds[-1][who] = result["tokens"] / result["seconds"]
                bench.results.add("fine-tuning, real tokens/s", who, rounds[-1][who])
                bench.results.add("fine-tuning, peak MB", who, result["peak_mb"])
    bench.results.compare("fine-tuning, real tokens/s", rounds, max)
