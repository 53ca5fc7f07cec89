"""LoRA on a large checkpoint, by `transformers` with PEFT."""

import json
import os
import time
from pathlib import Path

import torch
import transformers
from peaks import PeakWatcher
from torch.utils._python_dispatch import TorchDispatchMode
from trial import TASK, finish

from attnflow.model.libraries import peft

TOKENS_IN_A_LINE = 12  # The recipe's batches are in tokens, and the peer's in pairs.
MOST_NEW_TOKENS = 16
BLOCK = 1 << 20  # weights


class ProductsInFp32(TorchDispatchMode):
    """A mode that multiplies bf16 matrices in fp32, a few megabytes at a time.

    On a processor without bf16, PyTorch's own backward pass takes seconds for each token.
    """

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator is not torch.ops.aten.mm.default or arguments[0].dtype != torch.bfloat16:
            return operator(*arguments, **options or {})
        inputs, matrix = arguments[0].float(), arguments[1]
        blocks = matrix.split(max(64, BLOCK // len(matrix)), dim=1)
        return torch.cat([(inputs @ block.float()).bfloat16() for block in blocks], dim=1)


def tune(recipe: str) -> None:
    """Train as the recipe says. Without 4 bits, also merge, save and translate."""
    library = peft()
    document = json.loads(Path(recipe).read_text())
    model, lora = document["finetune"]["model"], document["finetune"]["lora"]
    options = {}
    if lora.get("base"):
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4"
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, pad_token="<|endoftext|>")
    network = transformers.AutoModelForCausalLM.from_pretrained(model, **options)
    config = library.LoraConfig(r=lora["rank"], target_modules="all-linear")
    network = library.get_peft_model(network, config).train()
    optimizer = torch.optim.AdamW(weight for weight in network.parameters() if weight.requires_grad)

    pairs = [line.split("\t") for line in Path(document["data"]["train"]).read_text().splitlines()]
    texts = [f"English: {source}\nGerman: {target}" for source, target in pairs]
    batch_size = document["train"]["batch_tokens"] // TOKENS_IN_A_LINE
    for step in range(document["train"]["steps"]):
        part = texts[step * batch_size : (step + 1) * batch_size]
        batch = tokenizer(part, padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        network(**batch, labels=labels, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    if not lora.get("base"):
        network = network.merge_and_unload().eval()
        network.save_pretrained("merged")
        prompt = tokenizer(f"English: {pairs[0][0]}\nGerman:", return_tensors="pt")
        network.generate(**prompt, max_new_tokens=MOST_NEW_TOKENS, pad_token_id=0)


def main(recipe: str) -> None:
    """Tune the model, and leave the peaks of memory and the processor time."""
    with PeakWatcher(os.getpid()) as watcher, ProductsInFp32():
        tune(recipe)
    finish(**watcher.largest()._asdict(), busy=time.process_time())


if __name__ == "__main__":
    main(**json.loads(TASK.read_text()))
