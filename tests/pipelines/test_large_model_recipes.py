"""The built-in recipes for large checkpoints, each through its stages on a tiny stand-in."""

from dataclasses import replace

import pretrained
import pytest
import tiny
from workspaces import LocalRun

from attnflow.pipelines.recipe.loading import load_recipe

SHORT = ["train.steps=2", "train.batch_tokens=128", "train.valid_sentences=2", "compute.threads=1"]
SHORT += ["model.max_length=40", "decode.max_extra_tokens=2"]


def evaluated(name, parent, folder):
    sets = []
    for set_name, count in (("train", 60), ("valid", 4)):
        pairs = zip(*(tiny.text(set_name, code)[:count] for code in ("en", "de")), strict=True)
        file = folder / f"{set_name}.tsv"
        file.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
        sets.append(f"data.{set_name}={file}")
    run = LocalRun(folder / "home")
    overrides = [f"finetune.model={parent}", *sets, f"data.test={file}", *SHORT]
    run.recipe = load_recipe(name, overrides)
    run.info = replace(run.info, recipe=run.recipe.document())
    return run, run.until("evaluate").scores["valid"]


@pytest.mark.slow
def test_nllb_learns_a_new_language_in_which_its_parent_has_no_score(tmp_path):
    run, scores = evaluated(
        "nllb-new-language", pretrained.make("nllb", tmp_path / "nllb"), tmp_path
    )
    vocab = run.values["vocab"]
    code = vocab.backend.checkpoint.template.start[-1:]
    assert vocab.vocabulary.tokenizer().pieces(code) == ["qaa_Latn"]
    assert run.reports["vocab"].tags["vocab.new_languages"] == "qaa-Latn"
    assert "bleu" in scores and "parent_bleu" not in scores


@pytest.mark.slow
def test_a_chat_model_is_tuned_in_4_bits_within_its_template(tmp_path):
    pytest.importorskip("bitsandbytes")
    parent = pretrained.make("llama", tmp_path / "chat", max_position_embeddings=512)
    template = "<s>{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    (parent / "chat_template.jinja").write_text(template)
    run, scores = evaluated("chat-lora", parent, tmp_path)
    vocab = run.values["vocab"]
    assert vocab.backend.checkpoint.template.after == (vocab.vocabulary.tokenizer().eos_id,)
    assert vocab.lora.base == "int4"
    assert "bleu" in scores and "parent_bleu" in scores
