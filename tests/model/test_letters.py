"""An extended vocabulary gives back every target, and a grown model gives its parent's logits."""

import functools
import io
import json
import math
from dataclasses import replace

import marian
import pretrained
import pyarrow as pa
import pytest
import tiny
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from torch.testing import assert_close

import attnflow
from attnflow import InputError, RunError
from attnflow.infra.home import Home
from attnflow.model.backends.loading import open_model
from attnflow.model.backends.native.building import new_network
from attnflow.model.description import Use
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.settings import (
    DecodeSettings,
    LoraSettings,
    ModelSettings,
    NoiseSettings,
    TrainSettings,
)
from attnflow.model.tasks import TASKS, TRANSLATE
from attnflow.model.tasks.losses import cross_entropy
from attnflow.model.training import hardware
from attnflow.model.training.lora import merged
from attnflow.model.training.parent_check import ParentCheck
from attnflow.model.training.setup import new_trainer
from attnflow.model.vocabulary.alphabet import Alphabet
from attnflow.model.vocabulary.extension import changed_characters, extend
from attnflow.model.vocabulary.tokenizer import load_tokenizer
from attnflow.pipelines.dataset_operations.tokenizing import load_encoder
from attnflow.pipelines.models.references import find

pytestmark = pytest.mark.usefixtures("one_thread")

SOURCES = ["The dog sees the child.", "A friend finds a book."]
PLAIN = ["Der Hund sieht das Kind.", "Ein Freund findet ein Buch."]
TARGETS = [
    "Das Zimmer hat 12 m² und 1½ Fenster.",
    "10⁶ Teile CO₂, Hund™ …",
    "Das wiegt 5\u00a0kg\u202f!",
    "Łódź kostet 12 € nach § 4 .",
    "می\u200cخواهم ශ්\u200dරී",
    "你好，世界！\u3000再见",
    "<s>alt</s> in de_DE, <unk> und <|endoftext|>",
    "👩\u200d💻 ™\ufe0f",
]
GREEDY = DecodeSettings(beam=1)
LORA = LoraSettings(rank=2)
CLASSIFY = TASKS["classify"].configured(NoiseSettings(), ["no", "yes"])
SMALL = ModelSettings(d_model=16, heads=2, d_ff=16, encoder_layers=1, decoder_layers=1)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parents")

    @functools.cache
    def make(kind):
        if kind == "marian":
            return marian.make(folder / kind)
        return pretrained.make(kind, folder / kind, normalizing=True)

    return make


def alphabet_of(vocabulary, targets):
    text = " ".join(targets)
    specials = frozenset(each for each in vocabulary.tokenizer().special_strings() if each in text)
    return Alphabet(frozenset("".join(SOURCES)), frozenset(text), specials)


def read(path):
    return find(str(path), Home.find()).read()


def child_of(parent, task=TRANSLATE, targets=TARGETS):
    """The folder that the `vocab` stage plans for a parent's child, before it has own weights."""
    parent = parent.fitted(Use(task, "en", "de"), "it")
    alphabet = alphabet_of(parent.vocabulary, targets)
    if task.name == "classify" and parent.backend.can_be_fitted:
        alphabet = Alphabet(read=alphabet.written)
    child, _ = parent.backend.for_training(parent, parent.backend.recipe_settings(), alphabet)
    return replace(child, task=task)


def started(parent, child, lora=None):
    """The child's network before its first step, and the check against its parent."""
    size = load_tokenizer(child.vocabulary).vocab_size
    network = child.backend.new_network(size, len(child.task.labels))
    check = ParentCheck(parent, network, child.task, SOURCES)
    network.start_from(parent.weights, parent.task.labels == child.task.labels)
    if lora:
        network.add_adapters(lora)
    return network, check


def finished(parent, child):
    network, check = started(parent, child)
    check.verify()
    return replace(child, weights=tiny.on_disk(network.state_dict()))


def given_back(tokenizer, targets=TARGETS):
    return [tokenizer.decode(tokenizer.encode_exactly(each, target=True)) for each in targets]


def given_back_by_transformers(path, targets=TARGETS):
    tokenizer = tf.AutoTokenizer.from_pretrained(path)
    rows = [tokenizer(each).input_ids for each in targets]
    return [tokenizer.decode(row, skip_special_tokens=True).strip() for row in rows]


def sentencepiece_model(**options):
    options = {"vocab_size": 150, "hard_vocab_limit": False, "minloglevel": 2} | options
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(pretrained.corpus()), model_writer=model, **options
    )
    return model.getvalue()


def own_parent(task=TRANSLATE, **settings):
    vocabulary = sentencepiece_model(normalization_rule_name="identity")
    settings = replace(SMALL, **task.absent_layers, **settings)
    size = load_tokenizer(vocabulary).vocab_size
    network = new_network(settings, size, len(task.labels))
    weights = {name: each + torch.randn_like(each) for name, each in network.state_dict().items()}
    return tiny.folder(network, weights, vocabulary=tiny.vocabulary(vocabulary), task=task)


@pytest.mark.parametrize(
    "kind",
    [
        *("t5", "mbart", "gpt2"),
        *(
            pytest.param(kind, marks=pytest.mark.slow)
            for kind in ("bart", "mbart50", "nllb", "llama", "m2m100", "marian")
        ),
    ],
)
def test_every_target_comes_back_from_the_model_and_from_both_exports(made, kind, tmp_path):
    parent = read(made(kind))
    child = finished(parent, child_of(parent))
    tokenizer = load_tokenizer(child.vocabulary)
    assert given_back(tokenizer) == TARGETS
    before = load_tokenizer(fitted_vocabulary(parent))
    assert [tokenizer.encode_exactly(each, True) for each in PLAIN] == [
        before.encode_exactly(each, True) for each in PLAIN
    ]
    export(replace(child, decode=GREEDY), Export("huggingface"), tmp_path / "huggingface")
    assert given_back_by_transformers(tmp_path / "huggingface") == TARGETS
    if kind not in ("gpt2", "llama"):
        export(replace(child, decode=GREEDY), Export("ctranslate2"), tmp_path / "ctranslate2")
        exported = attnflow.load(tmp_path / "ctranslate2")
        assert given_back(exported.tokenizer) == TARGETS
        sources, targets = tokenizer.encode(SOURCES), tokenizer.encode(TARGETS[:2], target=True)
        model = open_model(child, GREEDY, "cpu")
        expected = -tiny.loss(model.model, list(zip(sources, targets, strict=True)), 0.0).item()
        found = sum(map(sum, exported.searcher.log_probs(sources, targets)))
        assert found == pytest.approx(expected, rel=0.02)


def fitted_vocabulary(parent):
    return parent.fitted(Use(TRANSLATE, "en", "de"), "it").vocabulary


def test_a_marian_parent_gains_the_characters_that_it_lacks(made, tmp_path):
    targets = ["Das kostet 12 €.", "Nach Łódź."]
    parent = read(made("marian"))
    assert given_back(load_tokenizer(parent.vocabulary), targets) != targets
    child = finished(parent, child_of(parent, targets=targets))
    export(replace(child, decode=GREEDY), Export("huggingface"), tmp_path / "export")
    assert given_back(load_tokenizer(child.vocabulary), targets) == targets
    assert given_back_by_transformers(tmp_path / "export", targets) == targets


def test_a_piece_that_marians_table_lacks_is_spelt_with_shorter_ones(tmp_path):
    path = marian.make(tmp_path / "parent")
    table = json.loads((path / "vocab.json").read_text())
    pieces = SentencePieceProcessor(str(path / "target.spm")).encode(PLAIN[0], out_type=str)
    table["unused"] = table.pop(max(pieces, key=len))
    (path / "vocab.json").write_text(json.dumps(table))
    parent = read(path)
    assert given_back(load_tokenizer(parent.vocabulary), PLAIN) != PLAIN
    assert given_back(load_tokenizer(child_of(parent, targets=PLAIN).vocabulary), PLAIN) == PLAIN


def test_a_tuned_checkpoint_keeps_its_letters_and_its_language_codes_as_a_parent(made):
    parent = read(made("mbart"))
    child = finished(parent, child_of(parent))
    french = child.fitted(Use(TRANSLATE, "en", "fr"), "it")
    settings, alphabet = french.backend.recipe_settings(), Alphabet(written=frozenset("Ж"))
    child, added = french.backend.for_training(french, settings, alphabet)
    tokenizer = load_tokenizer(child.vocabulary)
    assert added == ["Ж"] and tokenizer.pieces(child.backend.checkpoint.template.start) == ["fr_XX"]
    assert given_back(tokenizer, [*TARGETS, "aЖb"]) == [*TARGETS, "aЖb"]


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe"},
        {"model_type": "char"},
        {"byte_fallback": True, "vocab_size": 400},
    ],
    ids=["bpe", "char", "bytes"],
)
def test_a_given_sentencepiece_model_gives_back_every_target(options, tmp_path):
    rules = tmp_path / "rules.tsv"
    rules.write_text("B2\t32\nA0\t20\n2122\t54 4D\nFB01\t66 69\n")  # ², no-break space, ™ and ﬁ
    given = tiny.vocabulary(sentencepiece_model(normalization_rule_tsv=str(rules), **options))
    extended, added = extend(given, alphabet_of(given, TARGETS))
    before, after = load_tokenizer(given), load_tokenizer(extended)
    assert given_back(after) == TARGETS and {"²", "\u00a0", "™"} <= set(added)
    for text in (*PLAIN, "Er \ufb01ndet"):  # no target has the ligature, so it is normalized still
        assert after.encode_exactly(text) == before.encode_exactly(text)
    assert extend(extended, alphabet_of(given, TARGETS)) == (extended, [])


def test_a_vocabulary_of_our_own_keeps_the_character_that_marks_its_spaces():
    texts = ["▁▁ ein▁Strich ▁", "Ein Freund."]
    shard = pa.table({"source": texts, "target": texts, "line": [1, 2], "part": [0, 0]})
    rows = load_encoder(TRANSLATE, tiny.vocabulary(), 64, [])(shard)["target"].to_pylist()
    assert list(map(load_tokenizer(tiny.pieces()).decode, rows)) == texts


def test_the_characters_that_cannot_come_back_are_named(made):
    child = child_of(read(made("t5")), targets=["ein ▁ Strich"])
    assert changed_characters(load_tokenizer(child.vocabulary), "ein ▁ Strich") >= {"▁"}
    assert not changed_characters(load_tokenizer(child.vocabulary), "ein Strich")


@pytest.mark.parametrize("lora", [None, LORA], ids=["whole", "lora"])
@pytest.mark.parametrize("kind", ["flan", "mt5", "bart", "llama"])
def test_new_tokens_leave_the_parents_logits_through_training_and_merging(
    made, kind, lora, tmp_path
):
    parent = read(made(kind))
    child = child_of(parent, targets=["aЖ<b"])
    network, check = started(parent, child, lora)
    check.verify()
    size = load_tokenizer(parent.vocabulary).vocab_size
    model_class = pretrained.KINDS[kind][1]
    tokens = torch.tensor([[7, 30, 90, 11]])
    batch = {"input_ids": tokens} | ({} if kind == "llama" else {"decoder_input_ids": tokens})
    expected = model_class.from_pretrained(made(kind))(**batch).logits
    assert_close(network.eval().module(**batch).logits[..., :size], expected, atol=1e-3, rtol=1e-4)

    maker = child.task.examples_for(load_tokenizer(child.vocabulary), child.max_length)
    inputs = child.task.inputs(network, maker.held_out(["aЖ<b"], ["aЖ<b"])[0])
    cross_entropy(network, inputs).backward()
    torch.optim.Adam(network.parameters(), 0.01).step()
    weights = tiny.on_disk(network.checkpoint_tensors())
    if lora:
        weights = tiny.on_disk(merged(child, parent, lora, [weights])[0])
    export(
        replace(replace(child, weights=weights), decode=GREEDY),
        Export("huggingface"),
        tmp_path / "export",
    )
    exported = model_class.from_pretrained(tmp_path / "export")
    trained = network.module(**inputs.arguments).logits
    assert_close(exported(**inputs.arguments).logits, trained, atol=1e-2, rtol=1e-3)
    if kind != "bart":
        tables = exported.get_input_embeddings(), exported.get_output_embeddings()
        assert not torch.equal(tables[0].weight[size:], tables[1].weight[size:])


@pytest.mark.parametrize(
    ("kind", "task"),
    [("bert", TASKS["masked_lm"]), ("bert", CLASSIFY), ("flan", CLASSIFY), ("gpt2", CLASSIFY)],
)
def test_a_checkpoint_with_a_new_head_or_an_output_bias_is_held_to_its_parent(made, kind, task):
    parent = read(made(kind))
    network, check = started(parent, child_of(parent, task, ["aЖ<b"]))
    check.verify()
    network.module.get_input_embeddings().weight.data.neg_()
    with pytest.raises(RunError, match=r"does not give its parent's (logits|hidden states)"):
        check.verify()


@pytest.mark.parametrize(
    ("parents", "childs"),
    [
        *((TASKS[name], TASKS[name]) for name in ("translate", "language_model", "masked_lm")),
        (CLASSIFY, CLASSIFY),
        (TASKS["masked_lm"], CLASSIFY),
    ],
    ids=lambda task: task.name,
)
def test_a_model_of_our_own_is_held_to_its_parent(parents, childs):
    parent = own_parent(parents, output_bias=True)
    child = child_of(parent, childs)
    assert given_back(load_tokenizer(child.vocabulary)) == TARGETS
    network, check = started(parent, child)
    state = torch.get_rng_state()
    check.verify()
    assert network.training and torch.equal(torch.get_rng_state(), state)
    network.embedding.weight.data.neg_()
    with pytest.raises(RunError, match=r"does not give its parent's .* Nothing was trained"):
        check.verify()


def test_a_parent_whose_logits_are_not_finite_is_refused():
    parent = own_parent()
    weights = parent.weights.mapped()
    weights["embedding.weight"][5] = math.nan
    parent = replace(parent, weights=tiny.on_disk(weights))
    with pytest.raises(RunError, match="not finite, so its weights are damaged"):
        started(parent, child_of(parent))[1].verify()


def test_a_marian_model_with_an_output_layer_of_its_own_is_refused(tmp_path):
    file = marian.make(tmp_path / "parent") / "model.safetensors"
    weights = load_file(file)
    save_file(weights | {"lm_head.weight": -weights["model.shared.weight"]}, file)
    with pytest.raises(InputError, match="its output layer is not its embedding"):
        read(file.parent)


def automatic_dtype(parent, monkeypatch):
    """What `precision: auto` comes to on a card that has fp16 and no bf16."""
    monkeypatch.setattr(hardware, "choose_dtype", lambda *_: torch.float16)
    monkeypatch.setattr(hardware, "peak_flops", lambda *_: 1.0)
    tokenizer = load_tokenizer(parent.vocabulary)
    trial, _ = parent.task.examples_for(tokenizer, 64).held_out(SOURCES, PLAIN)
    trainer = new_trainer(
        parent.backend,
        TrainSettings(),
        tokenizer.vocab_size,
        CPU,
        prepare=lambda network: network.start_from(parent.weights, True),
        trial=trial,
    )
    assert trainer.loss(trainer.task.inputs(trainer.model, trial)).isfinite()
    return trainer.dtype


def test_automatic_precision_avoids_fp16_only_where_it_could_overflow(made, monkeypatch):
    parent = read(made("flan"))
    assert automatic_dtype(parent, monkeypatch) == torch.float16
    weights = parent.weights.mapped()
    weights["encoder.block.0.layer.1.DenseReluDense.wo.weight"] *= 1e5
    assert (
        automatic_dtype(replace(parent, weights=tiny.on_disk(weights)), monkeypatch)
        == torch.float32
    )


@pytest.mark.parametrize("kind", ["t5", "nllb", "marian"])
def test_transformers_never_writes_a_deleted_token_with_an_export(made, kind, tmp_path):
    parent = read(made(kind))
    if kind == "nllb":
        parent = parent.fitted(Use(TRANSLATE, "en", "de"), "it")
    ours = load_tokenizer(parent.vocabulary)
    assert ours.unk_id in ours.reserved()
    export(replace(parent, decode=GREEDY), Export("huggingface"), tmp_path / "export")
    tokenizer, model = marian.load(tmp_path / "export")
    favoured = torch.zeros(model.config.vocab_size)
    favoured[[*ours.reserved(), tokenizer.unk_token_id]] = 1e4
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + favoured)
    (written,) = model.generate(**tokenizer(SOURCES[:1], return_tensors="pt"), max_length=6)
    if kind == "nllb":
        assert written[1] == tokenizer.convert_tokens_to_ids("deu_Latn")
    answer = set(written[2 if kind == "nllb" else 1 :].tolist()) - {tokenizer.eos_token_id}
    assert answer and not answer & set(tokenizer.all_special_ids)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_a_public_t5_keeps_its_letters_and_its_loss_and_avoids_fp16(name, tmp_path, monkeypatch):
    from huggingface_hub import try_to_load_from_cache

    if not (weights := try_to_load_from_cache(name, "model.safetensors")):
        pytest.skip(f"{name} is not in the Hugging Face cache; `make weights` fetches it")
    parent = read(weights.removesuffix("model.safetensors"))
    child = finished(parent, child_of(parent))
    assert given_back(load_tokenizer(child.vocabulary)) == TARGETS
    export(replace(child, decode=GREEDY), Export("huggingface"), tmp_path / "export")
    assert given_back_by_transformers(tmp_path / "export") == TARGETS

    losses = []
    for folder in (parent, child):
        model = open_model(folder, GREEDY, "cpu")
        losses.append(
            tiny.loss(model.model, model.examples.held_out(SOURCES, PLAIN)[0], 0.0).item()
        )
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
    assert automatic_dtype(parent, monkeypatch) == torch.float32
