"""A model is asked for the language and the script that the user means, or it refuses."""

import json
from pathlib import Path

import marian
import pretrained
import pytest
import tiny
import transformers as tf

import attnflow
from attnflow import InputError
from attnflow.data.shards import from_parquet
from attnflow.model.backends.transformers.checkpoint import CheckpointConfig
from attnflow.model.backends.transformers.language_codes import code_for
from attnflow.model.backends.transformers.prompts import require_learnt_direction
from attnflow.model.vocabulary.directions import choose_direction, leads_for
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record

pytestmark = pytest.mark.filterwarnings("ignore::attnflow.model.prediction.TextWarning")
OPUS_CODES = ["deu", "por", "pob", "cmn_Hans", "cmn_Hant", "srp_Cyrl", "srp_Latn"]
MADLAD_CODES = ["de", "pt", "zh", "zh_Hant", "sr", "no", "translate"]


class Vocabulary:
    def __init__(self, *codes):
        self.language_tokens = {code: token for token, code in enumerate(codes, start=3)}
        self.direction_prefixes = {}


@pytest.mark.parametrize(("has", "asked"), [("zh-CN", "zh-TW"), ("sr-Cyrl", "sr-Latn")])
def test_a_model_refuses_another_script(has, asked):
    directions = [("en", "de"), ("en", has)]
    with pytest.raises(InputError, match=f"and not to {asked}"):
        choose_direction(Vocabulary("de", has), directions, directions[0], None, asked)
    with pytest.raises(InputError, match=f"and not to {asked}"):
        choose_direction(Vocabulary(), [], ("en", has), None, asked)
    with pytest.raises(InputError, match=f"no token >>{asked}<<.*>>de<< >>{has}<<"):
        leads_for(Vocabulary("de", has), [("en", asked)])


def test_a_model_with_both_scripts_takes_the_one_that_is_meant():
    directions, vocabulary = [("en", "zh-CN"), ("en", "zh-TW")], Vocabulary("zh-CN", "zh-TW")
    for asked, place in (("zh", 0), ("zh-Hans", 0), ("zh-Hant", 1), ("zh_HK", 1)):
        chosen = choose_direction(vocabulary, directions, directions[0], "en-US", asked)
        assert chosen == (directions[place], [3 + place])


def test_two_targets_never_share_a_token():
    with pytest.raises(InputError, match="no token >>pt-PT<<"):
        leads_for(Vocabulary("de", "pt"), [("en", "pt-BR"), ("en", "pt-PT")])


def test_a_checkpoint_lists_its_codes_where_it_lacks_the_script():
    codes = ["eng_Latn", "srp_Cyrl", "nob_Latn", "tgl_Latn", "pbt_Arab"]
    assert [code_for(each, codes) for each in ("sr", "no", "fil", "ps")] == codes[1:]
    with pytest.raises(InputError, match=f"no code for the language sr-Latn.*{' '.join(codes)}"):
        code_for("sr-Latn", codes)


def test_the_original_t5_refuses_a_language_that_it_never_learnt():
    def definition(origin):
        return CheckpointConfig(config=pretrained.T5, generation={}, origin=origin)

    require_learnt_direction(definition("google-t5/t5-small@1"), ("en-US", "deu"), "it")
    require_learnt_direction(definition("google/flan-t5-small@1"), ("de", "en"), "it")
    with pytest.raises(InputError, match="translates en to de, and not en to ja"):
        require_learnt_direction(definition("google-t5/t5-small@1"), ("en", "ja"), "it")


def sources_read_by(model):
    """A list that gains the pieces of each source that the model searches from."""
    read, start_decoding = [], model.model.start_decoding

    def recording(sources):
        read.extend(model.tokenizer.pieces(source.tolist()) for source in sources)
        return start_decoding(sources)

    model.model.start_decoding = recording
    return read


@pytest.fixture(scope="module")
def opus(tmp_path_factory):
    path = marian.make(tmp_path_factory.mktemp("opus") / "model", codes=OPUS_CODES)
    config = json.loads((path / "tokenizer_config.json").read_text())
    (path / "tokenizer_config.json").write_text(json.dumps(config | {"target_lang": "zho"}))
    return path


@pytest.mark.parametrize(
    ("to", "text", "token"),
    [
        ("zh-TW", "The dog.", ">>cmn_Hant<<"),
        ("zh", "The dog.", ">>cmn_Hans<<"),
        ("sr-Latn", "The dog.", ">>srp_Latn<<"),
        ("pt-BR", "The dog.", ">>pob<<"),
        ("pt", ">>por<< The dog.", ">>por<<"),
        (None, ">>pt_BR<< The dog.", ">>pob<<"),
    ],
)
def test_opus_mt_gets_the_one_token_for_the_language(opus, to, text, token):
    model = attnflow.load(opus)
    read = sources_read_by(model)
    model.translate([text], to=to, beam=1)
    assert read[0][0] == token and not read[0][1].startswith(">>")


@pytest.mark.parametrize(
    ("to", "text", "message"),
    [
        (None, "The dog.", "several targets.*>>cmn_Hant<<"),
        ("fr", "The dog.", "no token for the language fr.*>>pob<<"),
        (None, ">>fra<< The dog.", "no token >>fra<<.*>>deu<<"),
        ("pt", ">>deu<< The dog.", "opens with >>deu<<, but the target language is pt"),
    ],
)
def test_opus_mt_refuses_to_guess_its_target(opus, to, text, message):
    with pytest.raises(InputError, match=message):
        attnflow.load(opus).translate([text], to=to)


def test_load_refuses_languages_that_a_model_does_not_have(opus, tmp_path):
    with pytest.raises(InputError, match="from en, and not from fr"):
        attnflow.load(opus, source="fr", target="de")
    single = marian.make(tmp_path / "single", codes=[])
    assert attnflow.load(single, source="en-GB", target="de-CH").target == "de"
    with pytest.raises(InputError, match="translates en to de, and not to fr"):
        attnflow.load(single, target="fr")


@pytest.fixture(scope="module")
def madlad(tmp_path_factory):
    path = tmp_path_factory.mktemp("madlad")
    tokens = [(f"<2{code}>", 0.0) for code in MADLAD_CODES]
    vocab = pretrained.scored(["<pad>", "</s>", "<unk>"]) + tokens
    tf.T5Tokenizer(vocab=vocab, extra_ids=0).save_pretrained(path)
    config = tf.T5Config(vocab_size=len(vocab), **pretrained.T5 | {"task_specific_params": None})
    tf.T5ForConditionalGeneration(config).save_pretrained(path)
    return path


@pytest.mark.parametrize(
    ("target", "code"), [("zh-TW", "zh_Hant"), ("zh-CN", "zh"), ("pt-BR", "pt"), ("nb", "no")]
)
def test_madlad_reads_what_the_library_makes_of_its_token_and_the_text(madlad, target, code):
    model = attnflow.load(madlad, target=target)
    (framed,), _ = model.model.checkpoint.model_inputs(model.tokenizer.encode(["The dog."]))
    expected = tf.AutoTokenizer.from_pretrained(madlad)(f"<2{code}> The dog.").input_ids
    assert framed.tolist() == expected


def test_madlad_refuses_to_guess_its_target(madlad):
    with pytest.raises(InputError, match="must be told the languages"):
        attnflow.load(madlad)
    with pytest.raises(InputError, match=r"no code for the language sr-Latn.*sr zh zh_Hant"):
        attnflow.load(madlad, target="sr-Latn")


@pytest.mark.slow
def test_opus_mt_is_tuned_scored_and_exported_with_its_token(engines, opus, tmp_path):
    data = {"source": "en", "target": "pt-BR"}
    for name, count in (("train", 120), ("valid", 4), ("test", 4)):
        pairs = zip(*(tiny.text(name, code)[:count] for code in ("en", "de")), strict=True)
        (tmp_path / f"{name}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
        data[name] = str(tmp_path / f"{name}.tsv")
    values = {"name": "opus", "finetune": {"model": str(opus)}, "data": data}
    overrides = "train.steps=2", "decode.beam=1", "export.huggingface=fp32", "compute.threads=1"
    record = engines.start(Record.new(engines.home, load_recipe(values, overrides)))
    assert record.state == "finished", record.cause

    model = attnflow.load(record.name)
    (shard,) = Path(record.stages["tokenize"].path).glob("train/*")
    firsts = {row[0] for row in from_parquet(shard.read_bytes())["source"].to_pylist()}
    assert model.tokenizer.pieces(firsts) == [">>pob<<"]
    read = sources_read_by(model)
    model.translate(["The dog."])
    assert read[0][0] == ">>pob<<" and "huggingface-fp32" in record.exports
