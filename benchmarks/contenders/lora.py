"""LoRA on a large checkpoint in one process: our stages up to `train`, or PEFT."""

import json
import os
import sys
import time
from pathlib import Path

from peaks import PeakWatcher
from trial import TASK, finish

from attnflow.model.libraries import peft

STEPS = 2
PAIRS_IN_A_PASS = 4  # The peer accumulates two passes, to match our micro-batches.
MOST_NEW_TOKENS = 16


def ours(recipe: str) -> None:
    """Run the stages from `download` to `train`, with the tests' stand-in for the engines."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    import workspaces

    workspaces.SMALL = []
    workspaces.LocalRun("home", base=recipe).until("train")


def theirs(recipe: str) -> None:
    """Train as the recipe says. Without 4 bits, also merge, save and translate."""
    import torch
    import transformers

    library = peft()
    document = json.loads(Path(recipe).read_text())
    model, lora = document["finetune"]["model"], document["finetune"]["lora"]
    options = {}
    if lora.get("base"):
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, pad_token="<|endoftext|>")
    network = transformers.AutoModelForCausalLM.from_pretrained(model, **options)
    config = library.LoraConfig(r=lora["rank"], target_modules="all-linear")
    network = library.get_peft_model(network, config).train()
    optimizer = torch.optim.AdamW(weight for weight in network.parameters() if weight.requires_grad)

    pairs = [line.split("\t") for line in Path(document["data"]["train"]).read_text().splitlines()]
    texts = [f"English: {source}\nGerman: {target}" for source, target in pairs]
    for number in range(2 * STEPS):
        part = texts[number * PAIRS_IN_A_PASS : (number + 1) * PAIRS_IN_A_PASS]
        batch = tokenizer(part, padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        network(**batch, labels=labels, use_cache=False).loss.backward()
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()
    if not lora.get("base"):
        network = network.merge_and_unload().eval()
        network.save_pretrained("merged")
        prompt = tokenizer(f"English: {pairs[0][0]}\nGerman:", return_tensors="pt")
        network.generate(**prompt, max_new_tokens=MOST_NEW_TOKENS, pad_token_id=0)


def main(who: str, recipe: str) -> None:
    """Run one contender, and leave its peaks of memory and its processor time."""
    with PeakWatcher(os.getpid()) as watcher:
        (ours if who == "ours" else theirs)(recipe)
    finish(**watcher.largest._asdict(), busy=time.process_time())


if __name__ == "__main__":
    main(**json.loads(TASK.read_text()))
