"""A translation is never cut short, and no letter of it is lost."""

import warnings
from dataclasses import replace
from types import SimpleNamespace

import pretrained
import pytest
import tiny
import torch
from test_texts import Scripted, translator

import attnflow
from attnflow.infra.home import Home
from attnflow.model.backends.loading import open_model
from attnflow.model.description import Use
from attnflow.model.prediction import FidelityWarning, LongInputWarning, UnknownCharacterWarning
from attnflow.model.settings import DecodeSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.pipelines.models.references import find

CLAUSES = ["the dog sees the cat", "we wait", "the old man needs a shirt", "my aunt sleeps"]
REPORT = (
    "The report covers workplace safety, childcare subsidies, household debt, youth unemployment, "
    "wastewater treatment, railway maintenance, airport security, wildlife protection, flood "
    "prevention, healthcare funding, teacher training and broadband coverage throughout rural "
    "Scotland."
)


class Reciter:
    """A network that is sure of `function(source)`, and ends after it."""

    device = torch.device("cpu")
    is_thread_safe = False

    def __init__(self, tokenizer, function, max_length):
        self.tokenizer, self.function = tokenizer, function
        self.settings = SimpleNamespace(max_length=max_length)
        self.steps = 0

    def eval(self):
        return self

    def parameters(self):
        return []

    def hypothesis_bytes(self, source_length, target_length):
        return 1

    def start_decoding(self, sources):
        texts = [self.function(self.tokenizer.decode(each[:-1].tolist())) for each in sources]
        self.targets = [each.tolist() for each in self.tokenizer.encode(texts)]
        return self

    def step(self, prefixes):
        self.steps += 1
        log_p = torch.full((*prefixes.shape[:2], self.tokenizer.vocab_size), -30.0)
        for row, target in enumerate(self.targets):
            for place, written in enumerate(prefixes[row, :, 1:].tolist()):
                follows = written == target[: len(written)]
                log_p[row, place, target[len(written)] if follows else target[-1]] = 0.0
        return log_p

    def reorder(self, sentences, hypotheses):
        self.targets = [self.targets[row] for row in sentences.tolist()]


def reciting(function, max_length=256, **decode):
    network = Reciter(translator().tokenizer, function, max_length)
    return tiny.translator(network, DecodeSettings(mend_text=False, **decode))


def long_text():
    return " ".join(tiny.text("valid", "de")[:6])


@pytest.mark.parametrize("decode", [{"beam": 1}, {"beam": 4}, {"temperature": 0.5}], ids=str)
def test_a_translation_far_longer_than_its_source_comes_whole(decode):
    model = reciting(lambda _: long_text(), **decode)
    source, target = model.tokenizer.encode(["The dog sees the cat", long_text()])
    assert len(source) + 50 < len(target) < 256
    assert model.translate(["The dog sees the cat"]) == [long_text()]


def test_it_comes_whole_from_the_constrained_search():
    model = reciting(lambda text: f"{long_text()} {'Kind' if 'Kind' in text else 'Hund'}")
    found = model.translate(["The dog sees the cat"], glossary={"dog": "Kind"})
    assert found == [f"{long_text()} Kind"]


@pytest.mark.parametrize("decode", [{"beam": 1}, {"beam": 4}, {"temperature": 0.5}], ids=str)
def test_a_translation_that_does_not_fit_is_made_in_parts(decode):
    model = reciting(str.upper, max_length=56, **decode)
    text = ", ".join(CLAUSES)
    source, target = model.tokenizer.encode([text, text.upper()])
    assert len(source) < 56 < len(target)
    with pytest.warns(LongInputWarning, match="text 1: .* 56 tokens .* in parts"):
        assert model.translate([text]) == [text.upper()]


def test_a_translation_that_just_fits_is_made_at_once():
    (target,) = translator().tokenizer.encode([long_text()])
    with warnings.catch_warnings(action="error"):
        model = reciting(lambda _: long_text(), max_length=len(target))
        assert model.translate(["The dog sees the cat"]) == [long_text()]


def test_the_parts_of_a_long_sentence_keep_their_terms_and_tags():
    model = Scripted(str)
    text = ", ".join(f"the <b>dog</b> sees {number} cats" for number in range(40))
    with pytest.warns(LongInputWarning):
        assert model.translate([text], glossary={"dog": "Köter"}) == [text.replace("dog", "Köter")]


@pytest.mark.parametrize("decode", [{"beam": 1}, {"beam": 4}, {"temperature": 0.5}], ids=str)
def test_a_loop_gets_no_more_steps_than_max_extra_tokens_allows(decode):
    model = reciting(lambda _: "der Hund und " * 200, **decode)
    (source,) = model.tokenizer.encode(["The dog"])
    model.translate(["The dog"])
    assert model.model.steps == len(source) + 50


def test_a_stop_at_max_tokens_is_reported():
    with pytest.warns(FidelityWarning, match=r"stopped at decode\.max_tokens"):
        reciting(lambda _: long_text(), max_tokens=5).translate(["The dog sees the cat"])


def test_a_word_that_the_vocabulary_cannot_spell_is_copied():
    seen = []
    model = Scripted(lambda text: seen.append(text) or text)
    model.tokenizer.lacks = lambda text: [each for each in "Łź€" if each in text]
    with pytest.warns(UnknownCharacterWarning):
        assert model.translate(["We see Łódź and Foo€.", "Łódź"]) == [
            "We see Łódź and Foo€.",
            "Łódź",
        ]
    assert seen == ["We see Xódz and 13."]


@pytest.mark.parametrize("decode", [{"beam": 1}, {"beam": 3}, {"temperature": 1.0}], ids=str)
def test_no_search_writes_the_unknown_token(decode, tmp_path):
    path = pretrained.make("nllb", tmp_path / "nllb")
    model = attnflow.load(path, task="translate", source="en", target="de")
    unknown = model.tokenizer.inner.unk_token_id

    def favour_unknown(module, inputs, logits):
        logits[..., unknown] += 100

    model.model.module.lm_head.register_forward_hook(favour_unknown)
    settings = DecodeSettings(max_tokens=4, **decode)
    (found,) = model.searcher.search(model.tokenizer.encode(["The dog"]), settings, 1)
    assert found[0].tokens and unknown not in found[0].tokens


def test_a_checkpoint_with_several_directions_can_sample(tmp_path):
    folder = find(str(pretrained.make("nllb", tmp_path / "nllb")), Home.find()).read()
    folder = folder.fitted(Use(TRANSLATE, "en", "de", None, (("en", "de"), ("en", "fr"))), "nllb")
    model = open_model(folder, DecodeSettings(temperature=1.0, max_tokens=4).unaided(), "cpu")
    with warnings.catch_warnings(action="ignore"):
        first, again = (model.translate(["The dog"], to="fr") for _ in range(2))
    assert first == again != [""]


def test_filling_a_mask_keeps_what_the_vocabulary_cannot_spell(tmp_path):
    model = attnflow.load(pretrained.make("bert", tmp_path / "bert"))
    with pytest.warns(UnknownCharacterWarning):
        (filled,) = model.fill(["Жук sees a <mask> now"])
    assert filled.startswith("Жук sees a ") and filled.endswith(" now") and "<mask>" not in filled


def t5_small(target):
    from huggingface_hub import try_to_load_from_cache

    if not (weights := try_to_load_from_cache("google-t5/t5-small", "model.safetensors")):
        pytest.skip("t5-small is not in the Hugging Face cache; `make weights` fetches it")
    path = weights.removesuffix("model.safetensors")
    return path, attnflow.load(path, source="en", target=target)


@pytest.mark.slow
def test_t5_and_its_ctranslate2_export_finish_a_long_translation(command, tmp_path):
    path, model = t5_small("ro")
    assert model.translate([REPORT])[0].endswith("Scoţie rurală.")
    drawn = model.using(replace(model.decode, temperature=0.1)).translate([REPORT])
    assert "Scoţi" in drawn[0]
    assert "Scoţi" in model.translate([REPORT], glossary={"report": "studiu"})[0]
    command(
        "export", path, "-o", "fast", "--format", "ctranslate2", "--source", "en", "--target", "ro"
    )
    assert "Scoţi" in attnflow.load(tmp_path / "fast").translate([REPORT])[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::attnflow.model.prediction.TextWarning")
def test_t5_leaves_no_word_without_a_letter():
    texts = ["The doctors are in the garden.", "The oil is too expensive.", "He lives in Łódź."]
    found = t5_small("de")[1].translate(texts)
    assert "ärzte" in found[0].lower() and "öl" in found[1].lower()
    assert found[2] == "Er lebt in Łódź."
