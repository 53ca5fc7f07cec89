"""NLLB, mBART and M2M100 gain a code for a language that they lack, when they are fine-tuned."""

import functools

import pretrained
import pytest
import torch
import transformers as tf
from tuning import ENGLISH, GERMAN, GREEDY, child_of, examples_of, finished, read, trainer_of

import attnflow
from attnflow.model.backends.transformers.language_codes import language_codes
from attnflow.model.description import Use
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.settings import LoraSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.model.vocabulary.directions import LanguageRefused

# The codes of Greenlandic, which all of them lack, and of English.
CODES = {"nllb": ("kal_Latn", "eng_Latn"), "mbart": ("kl_XX", "en_XX")}
CODES |= {"mbart50": CODES["mbart"], "m2m100": ("__kl__", "__en__")}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    return functools.cache(lambda kind: pretrained.make(kind, folder / kind))


def cases():
    for kind in CODES:
        for languages in (("en", "kl"), ("kl", "en")):
            for lora in (None, LoraSettings(rank=2)):
                is_fast = lora and (kind, languages[0]) in (("nllb", "en"), ("m2m100", "kl"))
                yield pytest.param(kind, languages, lora, marks=() if is_fast else pytest.mark.slow)


@pytest.mark.parametrize(("kind", "languages", "lora"), list(cases()))
def test_a_new_code_is_trained_and_survives_both_exports(made, kind, languages, lora, tmp_path):
    parent = read(made(kind))
    child = child_of(parent, *languages, letters="Ж")
    trainer = trainer_of(parent, child, lora)
    tokenizer = child.vocabulary.tokenizer().inner
    new_code = tokenizer.convert_tokens_to_ids(CODES[kind][0])
    assert new_code == parent.vocabulary.tokenizer().vocab_size
    first_row = trainer.model.module.get_input_embeddings().weight[new_code].clone()
    trainer.step(examples_of(child))
    tuned = finished(parent, child, trainer, lora)
    for format in ("huggingface", "ctranslate2"):
        export(tuned, Export(format), tmp_path / format)

    model = tf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "huggingface")
    assert not torch.allclose(model.get_input_embeddings().weight[new_code], first_row)
    theirs = tf.AutoTokenizer.from_pretrained(tmp_path / "huggingface")
    source_code, target_code = CODES[kind] if languages[0] == "kl" else CODES[kind][::-1]
    batch = theirs(ENGLISH[0], return_tensors="pt")
    ours = attnflow.load(tmp_path / "huggingface").using(GREEDY)
    (source,) = ours.tokenizer.encode(ENGLISH[:1])
    assert batch.input_ids[0].tolist() == tuned.backend.checkpoint.template.around(source).tolist()
    assert source_code in batch.tokens()
    start = len(tuned.backend.checkpoint.template.start)
    length = start + GREEDY.max_tokens
    (written,) = model.generate(**batch, max_length=length, forced_eos_token_id=None)
    assert theirs.convert_ids_to_tokens(int(written[start - 1])) == target_code
    expected = [" ".join(theirs.decode(written, skip_special_tokens=True).split())]
    assert ours.translate(ENGLISH[:1]) == expected
    assert attnflow.load(tmp_path / "ctranslate2").using(GREEDY).translate(ENGLISH[:1]) == expected


def test_a_new_code_starts_near_the_codes_of_its_script(made):
    parent = read(made("nllb"))
    child = child_of(parent, "en", "myv", directions=(("en", "myv"), ("en", "sr-Latn")))
    table = trainer_of(parent, child).model.module.get_input_embeddings().weight
    tokenizer = child.vocabulary.tokenizer().inner
    for code in ("myv_Cyrl", "srp_Latn"):
        similar = [each for each in language_codes(tokenizer)[:-2] if each[-4:] == code[-4:]]
        mean = table[tokenizer.convert_tokens_to_ids(similar)].mean(0)
        token = tokenizer.convert_tokens_to_ids(code)
        assert (table[token] - mean).norm() < 0.2 * table[:token].norm(dim=1).mean()
        assert token in [
            template.start[-1] for template in child.backend.checkpoint.templates.values()
        ]


@pytest.mark.parametrize("kind", ["mbart50", "m2m100"])
def test_a_tuned_model_keeps_its_tokens_and_its_code_when_it_gains_another(made, kind):
    parent = read(made(kind))
    child = child_of(child_of(parent, "kl", "en"), "se", "kl")
    before = parent.vocabulary.tokenizer()
    after = child.vocabulary.tokenizer()
    new_code = CODES[kind][0]
    assert after.vocabulary() == [*before.vocabulary(), new_code, new_code.replace("kl", "se")]
    assert child.backend.checkpoint.new_tokens == [before.vocab_size + 1]
    texts = [*GERMAN, *pretrained.corpus()]
    assert list(map(after.encode_exactly, texts)) == list(map(before.encode_exactly, texts))


def test_without_training_a_language_that_it_lacks_is_refused(made):
    with pytest.raises(LanguageRefused, match="no code for the language kl"):
        attnflow.load(made("nllb"), source="en", target="kl")
    with pytest.raises(LanguageRefused, match="no code for the language kl"):
        read(made("nllb")).fitted(Use(TRANSLATE, "kl", "en"), "a teacher")
