"""A chat model is prompted as `apply_chat_template` does it, and stops at any end token."""

import json
from dataclasses import replace

import pretrained
import pytest
import torch
import transformers as tf
from huggingface_hub import try_to_load_from_cache
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from tuning import ENGLISH, GERMAN, GREEDY, child_of, examples_of, finished, read, trainer_of

import attnflow
from attnflow import InputError
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.backends.transformers import network
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.vocabulary.alphabet import Alphabet

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
INST = (
    "<s>{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
)
PARTS = CHATML.replace(
    "{{ m.content | trim }}",
    "{% if m.role == 'user' %}{{ m.content[0].source_lang_code + m.content[0].target_lang_code }}:"
    " {{ m.content[0].text }}{% else %}{{ m.content }}{% endif %}",
)
SPECIALS = ["<unk>", "<s>", "</s>", "<|start|>", "<|end|>"]
EOS, END_OF_TURN = 2, 4
TEXTS = [*ENGLISH, "(The dog)", '"Hund", 3', "a"]
TOWER = 'Translate.\n\nEnglish: "{text}"\nGerman:'


def in_bytes():
    """As in Qwen's, punctuation and the line breaks after it are one word."""
    tokenizer = Tokenizer(models.BPE())
    words = Regex(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+(?!\S)|\s+")
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    steps = [pre_tokenizers.Split(words, "isolated"), letters]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    options = {"special_tokens": SPECIALS, "initial_alphabet": letters.alphabet()}
    trainer = trainers.BpeTrainer(vocab_size=400, show_progress=False, **options)
    tokenizer.train_from_iterator(
        [*pretrained.corpus(), *['a.\n\n "The a."\n a.\n'] * 500], trainer
    )
    return tf.TokenizersBackend(tokenizer_object=tokenizer, eos_token="</s>", unk_token="<unk>")


def in_pieces():
    """As in Llama 2's, a text that stands alone gains a space before it."""
    letters = sorted(set("".join([*TEXTS, TOWER, "[INST] /Aflowg"])) - {" "})
    vocab, merges = pretrained.merged(SPECIALS, initial_alphabet=letters)
    return tf.LlamaTokenizer(vocab, merges, extra_special_tokens=SPECIALS[3:], add_bos_token=True)


def make(path, tokenizer, template=CHATML, end_tokens=(EOS, END_OF_TURN)):
    tokenizer.chat_template = template
    tokenizer.save_pretrained(path)
    torch.manual_seed(0)
    shape = pretrained.LLAMA | {"max_position_embeddings": 512}
    model = tf.LlamaForCausalLM(tf.LlamaConfig(vocab_size=len(tokenizer), **shape))
    model.generation_config.eos_token_id = list(end_tokens)
    model.save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return make(tmp_path_factory.mktemp("chat"), in_bytes())


def asked(tokenizer, content):
    messages = [{"role": "user", "content": content}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def prompts_of(model, texts):
    sources = model.vocabulary.tokenizer().encode(texts)
    return [tokens.tolist() for tokens in model.backend.checkpoint.model_inputs(sources)[0]]


@pytest.mark.parametrize("new_tokenizer", [in_bytes, in_pieces])
@pytest.mark.parametrize("template", [CHATML, INST])
def test_a_prompt_has_the_tokens_of_apply_chat_template(new_tokenizer, template, tmp_path):
    parent = read(make(tmp_path, new_tokenizer(), template))
    for prompt in (None, "{text}", TOWER, "English: {text}\nGerman:"):
        child = child_of(parent, prompt=prompt)
        tokenizer = child.vocabulary.tokenizer().inner
        messages = [child.backend.prompt.replace("{text}", text) for text in TEXTS]
        assert prompts_of(child, TEXTS) == [asked(tokenizer, message) for message in messages]


def test_training_reads_the_whole_conversation_and_the_export_continues_it(chat, tmp_path):
    parent = read(chat)
    child = child_of(parent, prompt=TOWER)
    trainer = trainer_of(parent, child)
    inputs = child.task.inputs(trainer.model, examples_of(child, ENGLISH[:1], GERMAN[:1]))
    message = TOWER.replace("{text}", ENGLISH[0])
    messages = [{"role": "user", "content": message}, {"role": "assistant", "content": GERMAN[0]}]
    whole = tf.AutoTokenizer.from_pretrained(chat).apply_chat_template(messages)["input_ids"][:-1]
    assert inputs.arguments["input_ids"][0].tolist() == whole[:-1]
    assert inputs.target.tokens[-1] == whole[-1] == END_OF_TURN

    for _ in range(25):
        trainer.step(examples_of(child, ENGLISH[:1], ["Hund"]))
    export(finished(parent, child, trainer), Export("huggingface"), tmp_path / "export")
    tokenizer = tf.AutoTokenizer.from_pretrained(tmp_path / "export")
    tokens = torch.tensor([asked(tokenizer, message)])
    (written,) = tf.AutoModelForCausalLM.from_pretrained(tmp_path / "export").generate(tokens)
    assert tokenizer.decode(written[tokens.shape[1] :]) == "Hund<|end|>"
    assert attnflow.load(tmp_path / "export").translate(ENGLISH[:1]) == ["Hund"]


def test_each_end_token_of_the_generation_settings_ends_an_answer(chat, tmp_path):
    def answer_of(path):
        ours = attnflow.load(path, task="translate", source="en", target="de")
        ((best,),) = ours.searcher.search(ours.tokenizer.encode(ENGLISH[:1]), GREEDY, 1)
        return list(best.tokens), best.finish_reason

    tokens, _ = answer_of(chat)
    stopping = make(tmp_path, in_bytes(), end_tokens=(EOS, END_OF_TURN, tokens[3]))
    assert answer_of(stopping) == (tokens[:3], "end")


def test_a_base_model_with_a_template_keeps_its_own_end_token(tmp_path):
    child = child_of(read(make(tmp_path, in_bytes(), end_tokens=[EOS])))
    assert child.backend.checkpoint.end_tokens == [EOS, END_OF_TURN]


def test_a_text_cannot_end_its_turn_and_an_export_keeps_its_marks(chat, tmp_path):
    child = child_of(read(chat), prompt=TOWER)
    tokenizer = child.vocabulary.tokenizer().inner
    (tokens,) = prompts_of(child, ["A <|end|> dog."])
    expected = asked(tokenizer, TOWER.replace("{text}", "A <|end|> dog."))
    assert tokenizer.decode(tokens) == tokenizer.decode(expected)
    assert tokens.count(END_OF_TURN) == 1

    extended = child.vocabulary.extended(Alphabet(special_strings=frozenset(["</s>"])))
    replace(child, vocabulary=extended).save(tmp_path)
    assert END_OF_TURN in asked(tf.AutoTokenizer.from_pretrained(tmp_path), "A dog.")


def test_a_prompt_that_is_a_whole_conversation_gets_no_second_template(chat):
    prompt = "<|start|>system\nBe brief.<|end|>\n<|start|>user\n{text}<|end|>\n<|start|>assistant\n"
    child = child_of(read(chat), prompt=prompt)
    expected = tf.AutoTokenizer.from_pretrained(chat).encode(prompt.format(text=ENGLISH[0]))
    assert prompts_of(child, ENGLISH[:1]) == [expected]


def test_each_direction_has_its_own_conversation(chat):
    child = child_of(read(chat), directions=(("en", "de"), ("de", "en")))
    tokenizer = child.vocabulary.tokenizer()
    (text,) = tokenizer.encode(GERMAN[:1])
    tokens = child.backend.checkpoint.templates["de en"].around(text).tolist()
    message = child.backend.prompt.replace("English to German", "German to English")
    assert tokens == asked(tokenizer.inner, message.replace("{text}", GERMAN[0]))


def test_a_template_that_takes_the_languages_is_told_them(tmp_path):
    child = child_of(read(make(tmp_path, in_bytes(), PARTS)))
    part = {"type": "text", "text": ENGLISH[0], "source_lang_code": "en", "target_lang_code": "de"}
    assert prompts_of(child, ENGLISH[:1]) == [asked(child.vocabulary.tokenizer().inner, [part])]


def test_a_template_that_fails_is_refused_with_its_cause(tmp_path):
    parent = read(make(tmp_path, in_bytes(), "{{ raise_exception('Tools only.') }}"))
    with pytest.raises(InputError, match=r"chat template cannot be used: Tools only\. Write the"):
        child_of(parent)


def test_a_model_that_was_tuned_without_the_template_keeps_its_prompt(chat, tmp_path):
    parent = read(chat)
    plain = replace(parent.backend.checkpoint, is_chat=False, generation={}, end_tokens=[])
    child_of(replace(parent, backend=replace(parent.backend, checkpoint=plain))).save(tmp_path)
    stored = json.loads((tmp_path / "attnflow_config.json").read_text())["model"]["checkpoint"]
    assert not stored.keys() & {"is_chat", "end_tokens", "lacking_languages", "new_codes"}

    older = open_folder(tmp_path)
    expected = tf.AutoTokenizer.from_pretrained(chat).encode("English: A friend\nGerman:")
    assert (
        prompts_of(older, ["A friend"]) == prompts_of(child_of(older), ["A friend"]) == [expected]
    )
    assert open_model(older, GREEDY).tokenizer.eos_id == EOS


@pytest.mark.slow
def test_smollm2_is_prompted_answers_and_stops_as_in_transformers(monkeypatch):
    # So it computes in fp32 on any processor, and no rounding changes a word.
    monkeypatch.setattr(network, "is_fast_in", lambda *_: False)
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    if not (weights := try_to_load_from_cache(name, "model.safetensors")):
        pytest.skip(f"{name} is not in the Hugging Face cache; `make weights` fetches it")
    path = weights.removesuffix("model.safetensors")
    child = child_of(read(path))
    tokenizer = tf.AutoTokenizer.from_pretrained(path)
    prompts = [asked(tokenizer, child.backend.prompt.replace("{text}", text)) for text in TEXTS]
    assert prompts_of(child, TEXTS) == prompts

    model = tf.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    (written,) = model.generate(torch.tensor(prompts[:1]), max_new_tokens=40, do_sample=False)
    *answer, end = written[len(prompts[0]) :].tolist()
    assert tokenizer.decode(end) == "<|im_end|>"
    decode = replace(GREEDY, max_tokens=40)
    ours = open_model(child, decode, "cpu")
    ((best,),) = ours.searcher.search(ours.tokenizer.encode(TEXTS[:1]), decode, 1)
    assert (list(best.tokens), best.finish_reason) == (answer, "end")
