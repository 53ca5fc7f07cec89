"""Each text architecture of `transformers` learns and answers as it does there, or is refused."""

import gc
import json
from dataclasses import replace

import architectures
import numpy as np
import pretrained
import pytest
import tiny
import torch
import transformers as tf
from architectures import END, HEADS
from huggingface_hub import constants, is_offline_mode
from safetensors.torch import load_file
from torch.testing import assert_close
from tuning import ENGLISH, GREEDY, child_of, examples_of, finished, read, trainer_of

import attnflow
from attnflow import InputError
from attnflow.model.backends.loading import open_model
from attnflow.model.backends.transformers.decoder import PretrainedDecoder, UncachedDecoder
from attnflow.model.backends.transformers.library import meta_model
from attnflow.model.settings import LoraSettings, NoiseSettings
from attnflow.model.tasks import TASKS, TRANSLATE

MASKED_LM = TASKS["masked_lm"].configured(NoiseSettings())
CLASSIFY = TASKS["classify"].configured(NoiseSettings(), ["LABEL_0", "LABEL_1"])
LORA = LoraSettings(rank=2)
# Of the models that read images, these are also used for text alone.
WITH_IMAGES = {"aya_vision", "llava", "mistral3", "mistral4", "qwen2_5_vl", "qwen3_vl", "smolvlm"}
# Some encoders and encoder-decoders lend their layers to a decoder, which is no model of its own.
DECODERS = HEADS["CausalLM"].keys() - HEADS["Seq2SeqLM"].keys() - HEADS["MaskedLM"].keys()
# The library's tables list these with the models of text, though they are made for sound or images.
NOT_FOR_TEXT = {"audioflamingo3", "emu3", "glmasr", "granite_speech", "granite_speech_plus"}
NOT_FOR_TEXT |= {"mllama", "musicflamingo", "musicgen", "musicgen_melody", "nemo_speechlm"}
NOT_FOR_TEXT |= {"omniasr", "qwen2_audio", "qwen3_asr", "vibevoice_asr", "voxtral"}
NOT_FOR_TEXT |= {"voxtral_realtime"}
# Marian runs on attnflow's own layers, and has its own tests. Gemma 3n's tower for images needs
# timm, and LayoutLMv2 needs detectron2. Gemma 4's assistant only drafts for another model.
LEFT_OUT = {"marian", "gemma3n", "layoutlmv2", "gemma4_assistant"}
LISTED = {
    "Seq2SeqLM": HEADS["Seq2SeqLM"].keys() - {"moss_transcribe_diarize"},
    "ImageTextToText": WITH_IMAGES,
    "CausalLM": DECODERS | {"moss_transcribe_diarize"},  # It is in both tables.
    "MaskedLM": HEADS["MaskedLM"].keys() - HEADS["Seq2SeqLM"].keys(),
    # Nearly all decoders have the one head that Llama has.
    "SequenceClassification": HEADS["SequenceClassification"].keys() - DECODERS | {"gpt2", "llama"},
}
CASES = [
    (model_type, head)
    for head, model_types in LISTED.items()
    for model_type in sorted(model_types - NOT_FOR_TEXT - LEFT_OUT)
]
# These have to be refused, and all others have to work.
REFUSED = {"blt", "canine", "cpmant", "gemma4_unified_assistant", "kolibri1_1"}
REFUSED |= {"perceiver", "xlnet"}
# These are searched without a cache.
UNCACHED = {"falcon_mamba", "git", "mamba", "minimax", "prophetnet", "recurrent_gemma", "rwkv"}
UNCACHED |= {"trocr", "whisper", "xlstm"}


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    """Importing some architectures, as these tests do themselves, looks for kernels on the hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(autouse=True)
def quick_collections():
    """The check against the parent collects garbage, among all the code imported so far."""
    gc.freeze()
    yield
    gc.unfreeze()


def greedy_tokens(model, tokenizer, ours, text):
    """What the library writes for one text, under attnflow's ban on empty answers."""
    prompt = ours.model.checkpoint.prompt.replace("{text}", text)
    tokens = tokenizer(prompt, return_tensors="pt").input_ids
    opening = 1 if model.config.is_encoder_decoder else tokens.shape[1]
    blank = ours.tokenizer.blank()

    def ban_second_blank(so_far, scores):
        if so_far.shape[1] == opening + 1 and so_far[0, -1] in blank:
            scores[:, blank] = -torch.inf
        return scores

    (written,) = model.generate(
        input_ids=tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=GREEDY.max_tokens,
        begin_suppress_tokens=[END],
        suppress_tokens=ours.tokenizer.reserved(),
        logits_processor=[ban_second_blank],
        forced_eos_token_id=None,
        num_beams=1,
        use_cache=model.config.model_type != "prophetnet",  # Its cache changes its logits.
    ).tolist()
    return [token for token in written[opening:] if token != END]


def assert_translates_as(model, tokenizer, folder):
    ours = open_model(folder, GREEDY, "cpu")
    found = ours.searcher.search(ours.tokenizer.encode(ENGLISH[:2]), GREEDY, 1)
    expected = [greedy_tokens(model, tokenizer, ours, text) for text in ENGLISH[:2]]
    assert [list(best.tokens) for (best,) in found] == expected
    return ours


def assert_has_logits_of(model, folder, examples):
    network = open_model(folder, device="cpu").model
    inputs = folder.task.inputs(network, examples)
    uncached = {"use_cache": False} if folder.task == TRANSLATE else {}  # as in its own training
    expected = model(**inputs.arguments, **uncached).logits
    if expected.dim() == 3:
        expected = expected.flatten(0, 1)[inputs.places]
    assert_close(network(inputs), expected, rtol=1e-3, atol=1e-3)


def tuned_and_compared(model_type, head, path, lora=None, **changes):
    """Train a step, and hold the saved model to the library. Return the name of its decoder."""
    model, tokenizer = architectures.make(model_type, head, path / "parent", **changes)
    task = {"MaskedLM": MASKED_LM, "SequenceClassification": CLASSIFY}.get(head, TRANSLATE)
    parent = read(path / "parent")
    child = child_of(parent, task=task)
    trainer = trainer_of(parent, child, lora)
    examples = examples_of(child, ENGLISH[:2], task.labels or ["Der Hund.", "Ein Freund."])
    update = trainer.step(examples)
    assert 0 < update.gradient_norm < float("inf")

    tuned = finished(parent, child, trainer, lora)
    tuned.save(path / "tuned")
    reloaded, report = type(model).from_pretrained(path / "tuned", output_loading_info=True)
    assert not report["missing_keys"]
    before = model.state_dict()
    assert any(not torch.equal(before[name], new) for name, new in reloaded.state_dict().items())
    with torch.no_grad():
        assert_has_logits_of(reloaded.eval(), tuned, examples)
    if task is TRANSLATE:
        return assert_translates_as(reloaded, tokenizer, tuned).model.decoder_class
    return None


@pytest.mark.slow
@pytest.mark.parametrize(("model_type", "head"), CASES)
def test_an_architecture_works_as_in_the_library_or_is_refused_by_name(model_type, head, tmp_path):
    if model_type in REFUSED:
        with pytest.raises(InputError, match=model_type):
            tuned_and_compared(model_type, head, tmp_path)
    else:
        decoder = tuned_and_compared(model_type, head, tmp_path)
        assert (decoder is UncachedDecoder) == (decoder is not None and model_type in UNCACHED)


@pytest.mark.slow
@pytest.mark.parametrize("model_type", sorted(NOT_FOR_TEXT))
def test_a_model_for_sound_or_images_is_refused_by_name_before_its_weights(model_type, tmp_path):
    parts = {"text_encoder": "t5", "audio_encoder": "encodec", "decoder": f"{model_type}_decoder"}
    config = {"model_type": model_type}
    if "musicgen" in model_type:
        config |= {part: {"model_type": kind} for part, kind in parts.items()}
    (tmp_path / "config.json").write_text(json.dumps(config))
    architectures.tokenizer_for("CausalLM").save_pretrained(tmp_path)
    with pytest.raises(InputError, match=rf": {model_type}\w* is not a model from text to text"):
        read(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "head"),
    [
        *((model_type, "CausalLM") for model_type in ("gemma3", "gemma4", "qwen3_5", "qwen3_moe")),
        *((model_type, "Seq2SeqLM") for model_type in ("t5gemma", "t5gemma2", "nllb-moe")),
        ("mistral3", "ImageTextToText"),
    ],
)
def test_a_newer_architecture_takes_lora(model_type, head, tmp_path):
    assert tuned_and_compared(model_type, head, tmp_path, LORA) is PretrainedDecoder


@pytest.mark.slow
def test_qwen3_5_is_read_as_it_is_published_and_tuned_as_its_language_model(tmp_path):
    """It has a tower for images, weights in bf16, and shards with names of its own."""
    model, _ = architectures.make("qwen3_5", "ImageTextToText", tmp_path)
    model.bfloat16().save_pretrained(tmp_path)
    shard = "model.safetensors-00001-of-00001.safetensors"
    weights = load_file((tmp_path / "model.safetensors").rename(tmp_path / shard))
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, shard)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))

    parent = read(tmp_path)
    child = child_of(parent)
    trainer = trainer_of(parent, child, LORA)
    embedding = trainer.model.module.get_input_embeddings().weight
    assert torch.equal(embedding, weights["model.language_model.embed_tokens.weight"])
    assert not trainer.model.fresh
    trainer.step(examples_of(child))
    finished(parent, child, trainer, LORA).save(tmp_path / "tuned")
    tuned = tf.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert (tuned.config.model_type, tuned.dtype) == ("qwen3_5_text", torch.bfloat16)
    assert open_model(read(tmp_path / "tuned"), GREEDY).model.decoder_class is PretrainedDecoder


def test_a_model_for_images_too_gains_characters_and_trains_only_its_text(tmp_path):
    architectures.make("mistral3", "ImageTextToText", tmp_path / "parent")
    pretrained.KINDS["llama"][0](None).save_pretrained(tmp_path / "parent")
    parent = read(tmp_path / "parent")
    child = child_of(parent, letters="".join(map(chr, range(0x400, 0x480))))
    trainer = trainer_of(parent, child)
    module = trainer.model.module
    assert not any(weight.requires_grad for weight in module.model.vision_tower.parameters())
    finished(parent, child, trainer).save(tmp_path / "tuned")
    tuned = type(module).from_pretrained(tmp_path / "tuned")
    assert len(tuned.lm_head.weight) == child.vocabulary.tokenizer().vocab_size > 400


def test_a_decoder_that_sees_ahead_is_refused_by_name(tmp_path):
    architectures.make("gemma3_text", "CausalLM", tmp_path, use_bidirectional_attention=True)
    with pytest.raises(InputError, match="this gemma3_text model: its predictions depend on"):
        attnflow.load(tmp_path)


def test_a_decoder_that_cannot_be_padded_on_the_left_is_searched_without_its_cache(tmp_path):
    model, tokenizer = architectures.make("bart", "CausalLM", tmp_path)
    ours = assert_translates_as(model, tokenizer, child_of(read(tmp_path)))
    assert ours.model.decoder_class is UncachedDecoder
    decode = replace(GREEDY, beam=3, length_penalty=0)
    sources = ours.tokenizer.encode(ENGLISH)
    for source, (best,) in zip(sources, ours.searcher.search(sources, decode, 1), strict=True):
        example = source, np.array([*best.tokens, END])
        assert -tiny.loss(ours.model, [example], 0.0).item() == pytest.approx(best.score, rel=1e-3)


def test_building_an_architecture_looks_for_no_kernel_on_the_hub(monkeypatch):
    """The library looks for one when GPT-Neo's code is first imported, unless it is offline."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(tf.AutoModelForCausalLM, "from_config", lambda *_, **__: is_offline_mode())
    assert meta_model("CausalLM", tf.GPT2Config()) is True
    assert not is_offline_mode()
