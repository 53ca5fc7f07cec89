"""What a server is compared with: the same model in a Python program, already loaded."""

import json
import statistics
import time

from trial import TASK, finish

import attnflow

WARM_SENTENCES = 64


def main(model: str, texts: list[str], singles: int, clients: int) -> None:
    translator = attnflow.load(model, device="cpu")

    def seconds_for(lines: list[str]) -> float:
        started = time.perf_counter()
        translator.translate(lines, details=True)
        return time.perf_counter() - started

    seconds_for(texts[:WARM_SENTENCES])
    one_line = statistics.mean(seconds_for([text]) for text in texts[:singles])
    batch = statistics.median(seconds_for(texts) for _ in range(3))
    small = sum(seconds_for(texts[at : at + clients]) for at in range(0, len(texts), clients))
    finish(one_line_seconds=one_line, batch_seconds=batch, small_batches_seconds=small)


if __name__ == "__main__":
    main(**json.loads(TASK.read_text()))
