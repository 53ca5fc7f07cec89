"""A model is asked for the language and the script that the user means, or it refuses."""

import pretrained
import pytest
import transformers as tf

import attnflow
from attnflow import InputError
from attnflow.model.languages import choose_direction, leads_for
from attnflow.model.pretrained.definition import Definition
from attnflow.model.pretrained.prompts import code_for, require_learnt_direction

pytestmark = pytest.mark.filterwarnings("ignore::attnflow.model.predictor.TextWarning")
OPUS_CODES = ["deu", "por", "pob", "cmn_Hans", "cmn_Hant", "srp_Cyrl", "srp_Latn"]
MADLAD_CODES = ["de", "pt", "zh", "zh_Hant", "sr", "no", "translate"]


class Vocabulary:
    def __init__(self, *codes):
        self.language_tokens = {code: token for token, code in enumerate(codes, start=3)}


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
        return Definition(config=pretrained.T5, generation={}, origin=origin)

    require_learnt_direction(definition("google-t5/t5-small@1"), ("en-US", "deu"), "it")
    require_learnt_direction(definition("google/flan-t5-small@1"), ("de", "en"), "it")
    with pytest.raises(InputError, match="translates en to de, and not en to ja"):
        require_learnt_direction(definition("google-t5/t5-small@1"), ("en", "ja"), "it")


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
    (framed,), _ = model.model.definition.framed(model.tokenizer.encode(["The dog."]))
    expected = tf.AutoTokenizer.from_pretrained(madlad)(f"<2{code}> The dog.").input_ids
    assert framed.tolist() == expected


def test_madlad_refuses_to_guess_its_target(madlad):
    with pytest.raises(InputError, match="must be told the languages"):
        attnflow.load(madlad)
    with pytest.raises(InputError, match=r"no code for the language sr-Latn.*sr zh zh_Hant"):
        attnflow.load(madlad, target="sr-Latn")
