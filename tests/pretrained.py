"""Small checkpoints that `transformers` makes, with the files of the public ones."""

import base64
import json
import unicodedata
from pathlib import Path

import tiny
import torch
import transformers as tf
from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor, SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

FAIRSEQ = ["<s>", "<pad>", "</s>", "<unk>"]
BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "max_position_embeddings": 96}
BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
BART |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "init_std": 0.5}
BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
BERT |= {"intermediate_size": 24, "max_position_embeddings": 96, "initializer_range": 0.5}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
T5 |= {"decoder_start_token_id": 0, "initializer_factor": 2.0}
T5["task_specific_params"] = {
    "summarization": {"prefix": "summarize: "},
    "translation_en_to_de": {"prefix": "translate English to German: "},
}


def corpus():
    words = "translate English to German: summarize: French TL;DR"
    return [*tiny.text("valid", "en"), *tiny.text("valid", "de"), words]


def learnt(model, trainer, splitter, specials, **options):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = splitter
    how = trainer(vocab_size=400, special_tokens=specials, show_progress=False, **options)
    tokenizer.train_from_iterator(corpus(), how)
    found = json.loads(tokenizer.to_str())["model"]
    return found["vocab"], [tuple(pair) for pair in found.get("merges", ())]


def merged(specials, splitter=None, **options):
    splitter = splitter or pre_tokenizers.Metaspace()
    return learnt(models.BPE(), trainers.BpeTrainer, splitter, specials, **options)


def scored(specials):
    """Pieces for a unigram model. Its own trainer gives others each time."""
    return [(piece, -5.0) for piece in merged(specials)[0]]


def in_bytes(kind, specials):
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocab, merges = merged(specials, splitter, initial_alphabet=splitter.alphabet())
    return kind(vocab=vocab, merges=merges, model_max_length=94)


def m2m100(path):
    with (path / "sentencepiece.bpe.model").open("wb") as file:
        options = {"vocab_size": 200, "model_type": "bpe", "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=iter(corpus()), model_writer=file, **options)
    pieces = SentencePieceProcessor(file.name).id_to_piece(list(range(3, 200)))
    (path / "vocab.json").write_text(json.dumps({p: n for n, p in enumerate(FAIRSEQ + pieces)}))
    tokenizer = tf.M2M100Tokenizer(str(path / "vocab.json"), file.name)
    tokenizer.add_special_tokens({"extra_special_tokens": list(tokenizer.lang_token_to_id)})
    return tokenizer


def wordpiece():
    letters = sorted(set("".join(corpus()).lower()) - set(" äöü"))
    words = sorted({w for line in tiny.text("valid", "en") for w in line.lower().split()})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    return tf.BertTokenizer(vocab={p: n for n, p in enumerate(dict.fromkeys(pieces + words))})


def t5(_):
    sentinels = [(f"<extra_id_{n}>", 0.0) for n in (1, 0)]
    return tf.T5Tokenizer(vocab=scored(["<pad>", "</s>", "<unk>"]) + sentinels, extra_ids=2)


def with_codes(kind):
    from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as codes

    return kind(vocab=scored(FAIRSEQ) + [(code, 0.0) for code in (*codes, "<mask>")])


GPT2 = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 192, "initializer_range": 0.5}
GPT2 |= {"bos_token_id": 0, "eos_token_id": 0}
LLAMA = BERT | {"max_position_embeddings": 192, "bos_token_id": 1, "eos_token_id": 2}
KINDS = {
    "t5": (t5, tf.T5ForConditionalGeneration, T5),
    "flan": (t5, tf.T5ForConditionalGeneration, T5 | {"tie_word_embeddings": False}),
    "mt5": (t5, tf.MT5ForConditionalGeneration, T5),
    "bart": (
        lambda _: in_bytes(tf.BartTokenizer, [*FAIRSEQ, "<mask>"]),
        tf.BartForConditionalGeneration,
        BART,
    ),
    "mbart": (lambda _: with_codes(tf.MBartTokenizer), tf.MBartForConditionalGeneration, BART),
    "mbart50": (
        lambda _: with_codes(tf.MBart50Tokenizer),
        tf.MBartForConditionalGeneration,
        BART | {"decoder_start_token_id": 2},
    ),
    "nllb": (lambda _: tf.NllbTokenizer(*merged(FAIRSEQ)), tf.M2M100ForConditionalGeneration, BART),
    "m2m100": (m2m100, tf.M2M100ForConditionalGeneration, BART),
    "gpt2": (lambda _: in_bytes(tf.GPT2Tokenizer, ["<|endoftext|>"]), tf.GPT2LMHeadModel, GPT2),
    "llama": (
        lambda _: tf.LlamaTokenizer(*merged(["<unk>", "<s>", "</s>", "\n"]), add_bos_token=True),
        tf.LlamaForCausalLM,
        LLAMA,
    ),
    "bert": (lambda _: wordpiece(), tf.BertForMaskedLM, BERT),
    "roberta": (
        lambda _: in_bytes(tf.RobertaTokenizer, [*FAIRSEQ, "<mask>"]),
        tf.RobertaForMaskedLM,
        BERT,
    ),
}


def add_normalization_rules(path):
    """Some of the NFKC rules that public SentencePiece tokenizers are compiled with."""
    rules = [(each, unicodedata.normalize("NFKC", each)) for each in "²½⁶₂™…\ufb01\uff0c\uff01"]
    rules += [(each, " ") for each in "\u00a0\u202f\u3000\u200c\u200d"]
    spec = SentencePieceNormalizer(norm_map=rules).serialized_normalizer_spec()
    charsmap = base64.b64encode(NormalizerSpec.FromString(spec).precompiled_charsmap).decode()
    pipeline = json.loads((path / "tokenizer.json").read_text())
    pipeline["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": charsmap}
    (path / "tokenizer.json").write_text(json.dumps(pipeline))


def make(kind, path, normalizing=False, **changes):
    """With `normalizing`, it has the normalization rules and output biases of a public one."""
    (path := Path(path)).mkdir(parents=True)
    new_tokenizer, model_class, shape = KINDS[kind]
    (tokenizer := new_tokenizer(path)).save_pretrained(path)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(vocab_size=len(tokenizer), **shape | changes))
    if normalizing and kind in ("t5", "flan", "mt5", "mbart", "mbart50", "nllb"):
        add_normalization_rules(path)
    if normalizing and kind == "bart":
        model.final_logits_bias.normal_()
    if normalizing and kind == "bert":
        model.cls.predictions.bias.data.normal_()
    if kind in ("flan", "mt5"):  # whose output layer is its own
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.save_pretrained(path)
    return path
