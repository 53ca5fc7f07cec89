"""The private memory that translating one line takes, with attnflow and with `transformers` alone.

    python benchmarks/memory.py [google/flan-t5-base]

Each runs in a process of its own, and its anonymous memory is read every 10 ms. That leaves out
the pages of mapped files, which the system shares between processes and can drop. Linux only.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

LINE = "Translate English to German: A dog runs across the meadow."
PROGRAMS = {
    "transformers": """
import sys
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1])
tokens = model.generate(**tokenizer([sys.argv[2]], return_tensors="pt"), max_new_tokens=40)
print(tokenizer.batch_decode(tokens, skip_special_tokens=True))
""",
    "attnflow": """
import sys
import attnflow

model = attnflow.load(sys.argv[1], source="en", target="de", device="cpu")
print(model.translate([sys.argv[2].partition(": ")[2]]))
""",
}


def peak_anonymous_bytes(program: str, model: str) -> int:
    """Run a program to its end, and return the most anonymous memory that it was seen to hold."""
    process = subprocess.Popen([sys.executable, "-Pc", program, model, LINE])
    status = Path(f"/proc/{process.pid}/status")
    peak = 0
    while process.poll() is None:
        if match := re.search(r"RssAnon:\s+(\d+) kB", status.read_text()):
            peak = max(peak, 1024 * int(match[1]))
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(process.returncode)
    return peak


def main() -> None:
    """Print the peak of each program, and how much more attnflow takes."""
    model = sys.argv[1] if len(sys.argv) > 1 else "google/flan-t5-base"
    peaks = {name: peak_anonymous_bytes(program, model) for name, program in PROGRAMS.items()}
    for name, peak in peaks.items():
        print(f"{name}: {peak / 1e9:.2f} GB")
    print(f"difference: {(peaks['attnflow'] - peaks['transformers']) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
