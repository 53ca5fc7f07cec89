"""Checkpoints of `transformers` as networks and tokenizers, held to what that library gives."""

import functools
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pretrained
import pytest
import tiny
import torch
import torch.nn.functional as F
import transformers as tf
from safetensors.torch import load_file
from team import on_workers
from torch.testing import assert_close

import attnflow
from attnflow import InputError
from attnflow.data.text.normalization import tidy
from attnflow.infra.home import Home
from attnflow.model.averaging import average
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.backends.transformers.language_codes import code_for
from attnflow.model.description import Use
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.prediction import UnknownCharacterWarning
from attnflow.model.settings import DecodeSettings, LoraSettings, NoiseSettings, TrainSettings
from attnflow.model.tasks import TASKS, TRANSLATE
from attnflow.model.training.lora import merged
from attnflow.model.training.setup import new_trainer
from attnflow.model.vocabulary.alphabet import Alphabet
from attnflow.model.vocabulary.tokenizer import load_tokenizer
from attnflow.model.weights import Weights
from attnflow.pipelines.models.references import find

pytestmark = pytest.mark.usefixtures("one_thread")

ENGLISH = ["The dog sees the child.", "A friend.", "The old man finds a small book in the house."]
GERMAN = ["Der Hund sieht das Kind.", "Ein Freund.", "Der alte Mann findet ein Buch."]
CODES = {"mbart": ("en_XX", "de_DE"), "nllb": ("eng_Latn", "deu_Latn"), "m2m100": ("en", "de")}
CODES["mbart50"] = CODES["mbart"]
PREFIX = dict.fromkeys(["t5", "flan"], "translate English to German: ")
SEQ2SEQ = ["t5", "flan", "bart", *CODES]
GREEDY = DecodeSettings(beam=1, max_tokens=8, keep_placeholders=False)
LORA = LoraSettings(rank=2)
CLASSIFY = TASKS["classify"].configured(NoiseSettings(), ["no", "yes"])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    return functools.cache(lambda kind: pretrained.make(kind, folder / kind))


def translator(path):
    return attnflow.load(path, task="translate", source="en", target="de").using(GREEDY)


def theirs(kind, path):
    codes = dict(zip(("src_lang", "tgt_lang"), CODES.get(kind, ()), strict=False))
    tokenizer = tf.AutoTokenizer.from_pretrained(path, **codes)
    return pretrained.KINDS[kind][1].from_pretrained(path).eval(), tokenizer


@pytest.mark.parametrize("kind", SEQ2SEQ)
def test_an_encoder_decoder_has_the_loss_and_the_greedy_text_of_transformers(made, kind):
    ours, (model, tokenizer) = translator(made(kind)), theirs(kind, made(kind))
    forced = kind in ("bart", "mbart50", "nllb", "m2m100")  # a token that opens every answer
    expected, texts = 0.0, []
    for source, target in zip(ENGLISH, GERMAN, strict=True):
        batch = tokenizer(PREFIX.get(kind, "") + source, text_target=target, return_tensors="pt")
        labels, learnt = batch.labels[0], slice(forced, -1 if kind == "mbart" else None)
        expected += F.cross_entropy(
            model(**batch).logits[0, learnt], labels[learnt], reduction="sum"
        )
        start = [labels[-1] if kind == "mbart" else model.config.decoder_start_token_id]
        written = model.generate(
            batch.input_ids,
            decoder_input_ids=torch.tensor([[*start, *labels[:forced]]]),
            decoder_start_token_id=start[0],
            suppress_tokens=ours.tokenizer.reserved(),
            forced_eos_token_id=None,
            max_new_tokens=8,
        )
        texts.append(tokenizer.decode(written[0], skip_special_tokens=True))
    examples, _ = ours.examples.held_out(ENGLISH, GERMAN)
    assert_close(tiny.loss(ours.model, examples, 0.0), expected, rtol=1e-4, atol=0)
    assert ours.translate(ENGLISH) == list(map(tidy, texts))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_decoder_learns_the_answer_alone_and_continues_as_in_transformers(made, kind):
    ours, (model, tokenizer) = translator(made(kind)), theirs(kind, made(kind))
    expected = 0.0
    for source, target in zip(ENGLISH, GERMAN, strict=True):
        asked = len(tokenizer(prompt := f"English: {source}\nGerman:").input_ids)
        whole = torch.tensor([*tokenizer(f"{prompt} {target}").input_ids, tokenizer.eos_token_id])
        logits = model(whole[None]).logits[0, asked - 1 : -1]
        expected += F.cross_entropy(logits, whole[asked:], reduction="sum")
    examples, _ = ours.examples.held_out(ENGLISH, GERMAN)
    assert_close(tiny.loss(ours.model, examples, 0.0), expected, rtol=1e-4, atol=0)

    batch = tokenizer(prompt := "The dog.\n\nThe child", return_tensors="pt")
    written = model.generate(**batch, max_new_tokens=8, pad_token_id=0)[0]
    (continued,) = attnflow.load(made(kind)).using(GREEDY).generate([prompt])
    assert prompt + continued == tokenizer.decode(written, skip_special_tokens=True)


@pytest.mark.parametrize("kind", ["t5", "nllb", "gpt2", "llama"])
@pytest.mark.parametrize("changes", [{"beam": 3}, {"temperature": 1.0}])
def test_a_search_from_the_cache_scores_as_a_whole_pass_does(made, kind, changes):
    decode = replace(GREEDY, max_tokens=12, max_extra_tokens=2, length_penalty=0, **changes)
    ours = translator(made(kind))
    sources = ours.tokenizer.encode(ENGLISH)  # of three lengths, so they end one by one
    for source, found in zip(sources, ours.searcher.search(sources, decode, 3), strict=True):
        for tokens, score, *_ in found:
            example = source, np.array([*tokens, ours.tokenizer.eos_id])
            assert -tiny.loss(ours.model, [example], 0.0).item() == pytest.approx(score, rel=1e-3)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_an_encoder_fills_masks_as_in_transformers(made, kind):
    model, tokenizer = theirs(kind, made(kind))
    tokens = tokenizer(f"The {tokenizer.mask_token} sees a dog".replace(" <", "<")).input_ids
    logits = model(torch.tensor([tokens])).logits[0, at := tokens.index(tokenizer.mask_token_id)]
    logits[tokenizer.all_special_ids] = -torch.inf
    tokens[at] = int(logits.argmax())
    filled = attnflow.load(made(kind)).fill(["The <mask> sees a dog", "A much longer <mask> text."])
    assert filled[0] == tokenizer.decode(tokens, skip_special_tokens=True)


def test_a_language_finds_its_code():
    nllb = tf.NllbTokenizer().all_special_tokens
    wanted = {"de": "deu_Latn", "pt-BR": "por_Latn", "zh": "zho_Hans", "zh-TW": "zho_Hant"}
    wanted |= {"ar": "arb_Arab", "sw": "swh_Latn", "fa": "pes_Arab", "kas_Deva": "kas_Deva"}
    assert {language: code_for(language, nllb) for language in wanted} == wanted
    assert code_for("deu", ["en_XX", "de_DE"]) == "de_DE"
    with pytest.raises(InputError, match="no code for the language tlh"):
        code_for("tlh", nllb)


def child_of(path, task=TRANSLATE, characters="<{Ж", prompt=None):
    """The parent, and the folder of what is trained from it, as the `vocab` stage makes them."""
    parent = find(str(path), Home.find()).read()
    folder = parent.fitted(Use(task, "en", "de", prompt), "it")
    settings = folder.backend.recipe_settings() | {"dropout": 0.0}
    child, _ = folder.backend.for_training(folder, settings, Alphabet(frozenset(characters)))
    return parent, replace(child, task=task)


def trainer_of(parent, child, lora=None):
    def prepare(network):
        network.start_from(parent.weights, False)
        if lora:
            network.add_adapters(lora)

    size, cpu = load_tokenizer(child.vocabulary).vocab_size, torch.device("cpu")
    settings = TrainSettings(learning_rate=0.02, warmup_steps=1)
    options = {"task": child.task, "precision": "fp32"}
    return new_trainer(child.backend, settings, size, cpu, prepare=prepare, **options)


def examples_of(child):
    maker = child.task.examples_for(load_tokenizer(child.vocabulary), child.max_length)
    answers = ["no", "yes", "no"] if child.task.labels else [f"<{each}" for each in GERMAN]
    return maker.held_out([f"Ж {each}" for each in ENGLISH], answers)[0]


def written(folder, path):
    folder.save(path)
    return path


@pytest.mark.parametrize("kind", ["t5", "mbart", "nllb", "bert", "m2m100"])
def test_missing_characters_are_added_or_else_reported(made, kind, tmp_path):
    task, text = CLASSIFY if kind == "bert" else TRANSLATE, "a<b {Ж .dog"
    parent, child = child_of(made(kind), task)
    old, new = (load_tokenizer(each.vocabulary) for each in (parent, child))
    assert (old.lacks(text), new.lacks(text)) == (["<", "{", "Ж"], [])
    assert new.vocabulary()[: old.vocab_size] == old.vocabulary()
    plain = tf.AutoTokenizer.from_pretrained(written(child, tmp_path))
    back = plain.decode(plain(text).input_ids, skip_special_tokens=True)
    if kind == "bert":  # which puts spaces around them
        back, text = back.replace(" ", "").lower(), text.replace(" ", "").lower()
    assert back == text
    model = attnflow.load(made(kind), source="en", target="de").using(GREEDY)
    with pytest.warns(UnknownCharacterWarning, match="text 2: .* lacks Ж"):
        model.predict(["A dog.", "A Ж."])


@pytest.mark.parametrize(
    ("kind", "task"),
    [*((kind, TRANSLATE) for kind in ("t5", "flan", "nllb", "gpt2", "llama")), ("bert", CLASSIFY)],
)
def test_lora_stores_only_adapters_and_its_mean_is_of_the_merged_weights(
    made, kind, task, tmp_path
):
    parent, child = child_of(made(kind), task)
    trainer, examples, saved = trainer_of(parent, child, LORA), examples_of(child), []
    for _ in range(2):
        trainer.step(examples)
        trainer.step(examples)
        saved.append(trainer.weights())
    trained = [w for w in trainer.model.parameters() if w.requires_grad]
    assert sum(w.numel() for w in saved[1].values()) == sum(w.numel() for w in trained)
    assert sum(w.numel() for w in trained) < trainer.model.size / 5

    first, last = map(tiny.on_disk, merged(child, parent, LORA, saved))
    inputs = task.inputs(trainer.model.eval(), examples)
    whole = open_model(replace(child, weights=last), GREEDY, "cpu").model
    assert_close(whole(inputs), trainer.model(inputs), rtol=1e-3, atol=1e-3)
    kinds = {"bert": tf.AutoModelForSequenceClassification}
    path = written(replace(child, weights=last), tmp_path)
    plain = kinds.get(kind, pretrained.KINDS[kind][1]).from_pretrained(path).eval()
    assert_close(plain(**inputs.arguments).logits, whole.module(**inputs.arguments).logits)
    assert open_folder(path) == replace(child, weights=last)

    for name, layer in trainer.model.module.named_modules():  # PEFT's own merge has the same bits
        if hasattr(layer, "lora_A"):
            layer.merge()
            assert torch.equal(last[f"{name}.weight"], layer.weight)

    mean = Weights.temporary(average([first, last]))
    (of_means,) = merged(child, parent, LORA, [Weights.temporary(average(saved))])
    assert any(not torch.allclose(mean[k], each, atol=1e-4) for k, each in of_means.items())


def gradient(parent, child, lora):
    trainer = trainer_of(parent, child, lora)
    for _ in range(2):  # at first, half of each adapter is zero
        trainer.step(trainer.group.share(examples_of(child)))
    return trainer.gradients.flat.numpy()


def both_gradients(parent, child):
    return [gradient(parent, child, lora) for lora in (None, LORA)]


@pytest.mark.slow
def test_two_workers_give_one_workers_gradients(made):
    parent, child = child_of(made("t5"))
    alone = both_gradients(parent, child)
    for shared in on_workers(2, both_gradients, parent, child):
        for found, expected in zip(shared, alone, strict=True):
            assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("lora", [None, LORA])
def test_a_resume_gives_the_same_bits_with_dropout_and_recomputing_the_same_weights(made, lora):
    parent = find(str(made("t5")), Home.find()).read()
    unbroken, resumed, thrifty = (trainer_of(parent, parent, lora) for _ in range(3))
    thrifty.model.recompute_activations()
    examples = examples_of(parent)
    for step in range(4):
        if step == 2:
            resumed.restore(unbroken.weights(), unbroken.state())
        for trainer in (unbroken, thrifty, resumed)[: 2 + (step >= 2)]:
            trainer.step(examples)
    assert resumed.weights() == unbroken.weights()
    assert_close(thrifty.weights().mapped(), unbroken.weights().mapped())


def test_a_long_text_is_cut_and_its_prompt_is_not(made):
    parent, child = child_of(made("gpt2"), TASKS["summarize"], prompt="{a} {text}\nIn short:")
    network, tokenizer = trainer_of(parent, child).model, load_tokenizer(child.vocabulary)
    maker = child.task.examples_for(tokenizer, child.max_length)
    (tokens,) = child.task.inputs(network, maker.rows("dog " * 200, "Hund " * 200)).arguments[
        "input_ids"
    ]
    text = tokenizer.inner.decode(tokens)
    assert len(tokens) <= 94 and text.startswith("{a} dog dog") and "\nIn short: Hund" in text


@pytest.mark.parametrize("kind", ["t5", "bart", "mbart", "nllb"])
def test_both_exports_translate_as_the_model_does(made, kind, tmp_path):
    pytest.importorskip("ctranslate2")
    parent, child = child_of(made(kind))
    (trainer := trainer_of(parent, child)).step(examples_of(child))
    folder, decode = (
        replace(child, weights=tiny.on_disk(trainer.model.state_dict())),
        DecodeSettings(beam=1),
    )
    decode = replace(decode, max_extra_tokens=3)
    expected = open_model(folder, decode, "cpu").translate(ENGLISH)
    for format in ("ctranslate2", "huggingface"):
        export(replace(folder, decode=decode), Export(format), tmp_path / format)
        assert attnflow.load(tmp_path / format).using(decode).translate(ENGLISH) == expected


def test_shards_and_old_weights_are_read_and_no_code_runs(made, tmp_path):
    model, tokenizer = theirs("t5", made("t5"))
    model.save_pretrained(sharded := tmp_path / "sharded", max_shard_size="20KB")
    tokenizer.save_pretrained(sharded)
    old = shutil.copytree(made("t5"), tmp_path / "old")
    torch.save(load_file(old / "model.safetensors"), old / "pytorch_model.bin")
    (old / "model.safetensors").unlink()
    (old / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    hooks = {
        "AutoConfig": "own.A",
        "AutoModelForSeq2SeqLM": "own.A",
        "AutoTokenizer": ["own.A"] * 2,
    }
    for name in ("config.json", "tokenizer_config.json"):
        more = {"auto_map": hooks, "attn_implementation": "some/kernel"}
        (old / name).write_text(json.dumps(json.loads((old / name).read_text()) | more))
    expected = translator(made("t5")).translate(ENGLISH)
    assert [translator(each).translate(ENGLISH) for each in (sharded, old)] == [expected] * 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mine", "auto_map": {}}, "needs code of its own, which attnflow never"),
        ({"model_type": "vit"}, "vit is not a model from text"),
        ({"quantization_config": {}}, "quantized"),
        ({"d_ff": 32}, "does not suit its weights"),
        ("model.safetensors", "has no model.safetensors"),
        ("tokenizer.json", "has no tokenizer"),
    ],
)
def test_what_cannot_be_run_gets_one_message(made, change, message, tmp_path):
    config = shutil.copytree(made("t5"), tmp_path / "other") / "config.json"
    if isinstance(change, str):
        config.with_name(change).unlink()
    else:
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        attnflow.load(config.parent)


def test_a_model_that_cannot_do_what_is_asked_says_so(made):
    with pytest.raises(InputError, match="Give --source and --target"):
        attnflow.load(made("nllb"))
    with pytest.raises(InputError, match="is a masked model, and cannot classify"):
        attnflow.load(made("bert"), task="classify")
    with pytest.raises(InputError, match="encoder-only, and cannot learn the task translate"):
        child_of(made("bert"))
    with pytest.raises(InputError, match="has no mask"):
        child_of(made("t5"), TASKS["denoise"].configured(NoiseSettings()))


def test_without_the_extra_the_rest_works_and_the_message_names_it(made, tmp_path):
    code = f"""
import sys
import attnflow, attnflow.pipelines.flow, attnflow.pipelines.training.worker
from attnflow.pipelines.cli import evaluation, files, main
main("init --train synthetic://demo/valid.{{lang}} --source en --target de".split())
assert not {{"transformers", "peft"}} & sys.modules.keys()
sys.modules.update(dict.fromkeys(["transformers", "peft", "huggingface_hub"]))
for model in ({str(made("t5"))!r}, "some/model"):
    try:
        attnflow.run("recipe.yaml", {{"finetune.model": model}})
    except attnflow.InputError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-Pc", code], cwd=tmp_path, text=True)
    assert said.count("pip install 'attnflow[huggingface]'") == 2


ARTICLE = (
    "The city council voted on Tuesday to close the old bridge to cars, after engineers found "
    "cracks in two of its piers. Buses will take the ring road from Monday, which adds about ten "
    "minutes to the trip. The mayor said that repairs would cost four million euros and last until "
    "next spring. Shop owners near the river fear that they will lose customers, and have asked "
    "for help with their rents. Cyclists and people on foot may still cross."
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prefix", "texts"),
    [
        ("google-t5/t5-small", PREFIX["t5"], [*ENGLISH, *ARTICLE.split(". ")]),
        ("facebook/bart-large-cnn", "", [ARTICLE, ARTICLE[:200]]),
        ("distilbert/distilgpt2", None, [*ENGLISH, "Über 3 € —", "One.\n\nTwo"]),
    ],
    ids=["t5-small", "bart-large-cnn", "distilgpt2"],
)
def test_a_public_checkpoint_gives_the_greedy_text_of_transformers(name, prefix, texts):
    from huggingface_hub import try_to_load_from_cache

    if not (weights := try_to_load_from_cache(name, "model.safetensors")):
        pytest.skip(f"{name} is not in the Hugging Face cache; `make weights` fetches it")
    ours = attnflow.load(path := weights.removesuffix("model.safetensors"))
    kind = tf.AutoModelForCausalLM if prefix is None else tf.AutoModelForSeq2SeqLM
    model, tokenizer = kind.from_pretrained(path), tf.AutoTokenizer.from_pretrained(path)
    most, expected = ours.decode.max_tokens if prefix == "" else 40, []
    for text in texts:
        batch = tokenizer((prefix or "") + text, return_tensors="pt")
        limit = {"max_new_tokens": most} if prefix != "" else {}
        (tokens,) = model.generate(**batch, num_beams=1, do_sample=False, **limit)
        new = tokens[batch.input_ids.shape[1] * (prefix is None) :]
        answer = tokenizer.decode(new, skip_special_tokens=True)
        expected.append(answer if prefix is None else " ".join(answer.split()))
    greedy = replace(ours.decode, beam=1, temperature=0, max_tokens=most)
    assert ours.using(greedy).predict(texts) == expected


def test_a_checkpoint_with_several_directions_refuses_attention_maps(made, tmp_path):
    folder = find(str(made("t5")), Home(tmp_path)).read()
    use = Use(TRANSLATE, "en", "de", None, (("en", "de"), ("de", "fr")))
    model = open_model(folder.fitted(use, ""), GREEDY).between("en", "de")
    with pytest.raises(InputError, match="no attention maps"):
        model.attention("The dog.", "Der Hund.")
