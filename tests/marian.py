"""A Marian model as `transformers` makes it, with OPUS-MT's settings and files, but small."""

import io
import json

import tiny
import torch
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer


def make(path, steps=0, codes=("deu",), **changes):
    """With `steps`, `transformers` trains it for that long on the synthetic corpus."""
    from transformers import GenerationConfig, MarianConfig, MarianMTModel, MarianTokenizer

    path.mkdir(parents=True)
    pieces = {f">>{code}<<" for code in codes}
    for name, language in (("source.spm", "en"), ("target.spm", "de")):
        SentencePieceTrainer.train(
            sentence_iterator=iter(tiny.text("valid", language)),
            model_writer=(model := io.BytesIO()),
            vocab_size=150,
            hard_vocab_limit=False,
            minloglevel=2,
        )
        (path / name).write_bytes(model.getvalue())
        side = SentencePieceProcessor(model_proto=model.getvalue())
        pieces |= set(side.id_to_piece(list(range(3, len(side)))))
    table = {piece: n for n, piece in enumerate(["</s>", "<unk>", *sorted(pieces), "<pad>"])}
    (path / "vocab.json").write_text(json.dumps(table))
    files = (str(path / name) for name in ("source.spm", "target.spm", "vocab.json"))
    tokenizer = MarianTokenizer(*files, source_lang="en", target_lang="de")
    tokenizer.save_pretrained(path)

    pad = table["<pad>"]
    tokens = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0}
    settings = {"d_model": 32, "activation_function": "swish", "scale_embedding": True}
    for stack in ("encoder", "decoder"):
        shape = {"layers": 2, "attention_heads": 4, "ffn_dim": 64}
        settings |= {f"{stack}_{key}": value for key, value in shape.items()}
    config = MarianConfig(
        vocab_size=len(table), max_position_embeddings=512, **tokens, **settings | changes
    )
    torch.manual_seed(0)
    model = MarianMTModel(config)
    with torch.no_grad():
        for weight in (model.final_logits_bias, *model.parameters()):
            if weight.requires_grad or weight is model.final_logits_bias:
                weight += torch.randn_like(weight) * 0.1
    _train(model, tokenizer, steps)
    model.model.shared.weight.data[pad] = 0
    model.generation_config = GenerationConfig(
        **tokens,
        forced_eos_token_id=0,
        bad_words_ids=[[pad]],
        max_length=512,
        num_beams=4,
        renormalize_logits=True,
    )
    model.save_pretrained(path)
    return path


def _train(model, tokenizer, steps, size=32):
    optimizer = torch.optim.Adam(model.eval().parameters(), 0.005)  # eval: no dropout
    for step in range(steps):
        sources, targets = (
            tiny.text("train", code)[step * size % 4000 :][:size] for code in ("en", "de")
        )
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch.labels[batch.labels == tokenizer.pad_token_id] = -100
        model(**batch).loss.backward()
        model.model.shared.weight.grad[tokenizer.pad_token_id] = 0
        optimizer.step()
        optimizer.zero_grad()
        model.model.shared.weight.data[tokenizer.pad_token_id] = 0


def load(path):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(path), AutoModelForSeq2SeqLM.from_pretrained(path)


def translate(path, texts, **options):
    tokenizer, model = load(path)
    tokens = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"), **options)
    return tokenizer.batch_decode(tokens, skip_special_tokens=True)
