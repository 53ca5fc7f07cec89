"""Extending a tokenizer of `transformers`, by editing the files that the library saves."""

import base64
import json
from collections.abc import Set
from typing import Any

from ...libraries import library
from ...vocabulary.alphabet import RARE, Alphabet
from ...vocabulary.sentencepiece_model import extend_model_with_table, nfkc_charsmap, prune_charsmap
from .library import files_of, tokenizer_from, with_generic_class, with_settings

PIPELINE = "tokenizer.json"  # This is the file of the library `tokenizers`.
M2M100_MODEL = "sentencepiece.bpe.model"
NEVER = -1e4  # A special token's piece gets this log-probability, below any other spelling's.
WHITESPACE = frozenset(filter(str.isspace, map(chr, range(0x3001))))
TEXT_STEPS = ("normalizer", "pre_tokenizer")

Files = dict[str, bytes]
Step = dict[str, Any]


def extend_tokenizer(tokenizer: Any, alphabet: Alphabet) -> Files:
    """Return the files of a tokenizer that spells the alphabet. The given one is changed too."""
    is_wordpiece = tokenizer.convert_tokens_to_string(["a", "##a"]) == "aa"
    if not is_wordpiece:  # Only WordPiece loses its spaces.
        tokenizer.clean_up_tokenization_spaces = False  # It would join "a .csv" into "a.csv".
    if tokenizer.is_fast:
        files = _extend_pipeline(tokenizer, alphabet)
    else:
        files = _extend_python_tokenizer(tokenizer, alphabet)
    # With that setting, `apply_chat_template` would spell out the marks of its conversation.
    is_for_chat = tokenizer.is_fast and bool(tokenizer.chat_template)
    if alphabet.special_strings and not is_for_chat:
        return _reading_special_tokens_as_text(files)
    return files


def _extend_pipeline(tokenizer: Any, alphabet: Alphabet) -> Files:
    """Return the files of a fast tokenizer, with its `tokenizer.json` extended."""
    files = files_of(tokenizer)
    original = json.loads(files[PIPELINE])
    pipeline = json.loads(files[PIPELINE])
    for name in TEXT_STEPS:
        pipeline[name] = _sparing(pipeline[name], alphabet.written)
    model = pipeline["model"]
    _add_pieces(model, tokenizer.get_vocab(), _lacking_pieces(pipeline, alphabet))
    if model["type"] == "Unigram":  # It would find a special token among its pieces.
        for entry in model["vocab"]:
            if entry[0] in alphabet.special_strings:
                entry[1] = NEVER
    if pipeline == original:
        return files

    files[PIPELINE] = json.dumps(pipeline, ensure_ascii=False).encode()
    if _text_steps(pipeline) == _text_steps(original):
        return files
    # A class such as T5Tokenizer builds its own steps, and takes only some of them from the file.
    rebuilt = json.loads(tokenizer_from(files).backend_tokenizer.to_str())
    return files if _text_steps(rebuilt) == _text_steps(pipeline) else with_generic_class(files)


def _text_steps(pipeline: dict[str, Any]) -> list[Step | None]:
    """Return a pipeline's normalizer and its pre-tokenizer."""
    return [pipeline[name] for name in TEXT_STEPS]


def _sparing(step: Step | None, written: Set[str]) -> Step | None:
    """Return a normalizer or a pre-tokenizer, changed to leave these characters as they are."""
    if step is None:
        return None
    match step:
        case {"type": "Sequence"}:
            key = "normalizers" if "normalizers" in step else "pretokenizers"
            steps = (_sparing(part, written) for part in step[key])
            return step | {key: [part for part in steps if part]}
        case {"type": "Precompiled", "precompiled_charsmap": encoded}:
            return _precompiled(prune_charsmap(base64.b64decode(encoded), written))
        case {"type": "NFKC"}:
            charsmap = nfkc_charsmap()
            pruned = prune_charsmap(charsmap, written)
            return step if pruned == charsmap else _precompiled(pruned)
        case {"type": "WhitespaceSplit"} if (WHITESPACE & written) - {" "}:
            gaps = "".join(sorted(WHITESPACE - written | {" "}))
            pattern = {"Regex": f"[{gaps}]+"}
            return {"type": "Split", "pattern": pattern, "behavior": "Removed", "invert": False}
    return step


def _precompiled(charsmap: bytes) -> Step | None:
    """Return the normalizer for SentencePiece's compiled rules, or None if there are none."""
    if not charsmap:
        return None
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()}


def _lacking_pieces(pipeline: dict[str, Any], alphabet: Alphabet) -> list[str]:
    """Return the pieces that a pipeline's model needs to spell the alphabet, and does not have."""
    backend = library("tokenizers").Tokenizer.from_str(json.dumps(pipeline))
    model = pipeline["model"]
    known = backend.get_vocab()

    def symbols_of(character: str) -> str:
        text = f"{character}a"  # A normalizer may strip a no-break space that ends a text.
        if backend.normalizer:
            text = backend.normalizer.normalize_str(text)
        if backend.pre_tokenizer:
            text = "".join(word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text))
        return text

    def is_spelt_in_bytes(symbol: str) -> bool:
        byte_pieces = (f"<0x{byte:02X}>" for byte in symbol.encode())
        return bool(model.get("byte_fallback")) and set(byte_pieces) <= known.keys()

    characters = [
        character
        for character in alphabet.characters
        if character.strip() or character in alphabet.written
    ]
    prefixes = [""]
    if model["type"] == "WordPiece":  # A word's later pieces have a prefix.
        prefixes.append(model["continuing_subword_prefix"])
        unknown = model["unk_token"]
        characters = [
            character
            for character in characters
            if unknown in backend.encode(character + character).tokens
        ]
    symbols = set("".join(map(symbols_of, characters))) - {" "}
    return [
        prefix + symbol
        for symbol in sorted(symbols)
        for prefix in prefixes
        if prefix + symbol not in known and not is_spelt_in_bytes(symbol)
    ]


def _add_pieces(model: dict[str, Any], ids: dict[str, int], pieces: list[str]) -> None:
    """Add pieces to the model itself. An added token ends a word, and so brings a space with it."""
    if not pieces:
        return
    # The tokenizer's added tokens keep their ids by becoming pieces too.
    added_tokens = sorted(ids, key=ids.__getitem__)[len(model["vocab"]) :]
    for piece in [*added_tokens, *pieces]:
        if isinstance(model["vocab"], list):
            model["vocab"].append([piece, RARE])
        else:
            model["vocab"][piece] = len(model["vocab"])


def _extend_python_tokenizer(tokenizer: Any, alphabet: Alphabet) -> Files:
    """Return the files of a tokenizer that is written in Python, with the tokens that it lacks."""
    files = files_of(tokenizer)
    if M2M100_MODEL not in files or "vocab.json" not in files:
        unknown = tokenizer.unk_token_id
        lacking = [
            character
            for character in alphabet.characters
            if unknown
            in tokenizer.encode((character + character).strip(), add_special_tokens=False)
        ]
        tokenizer.add_tokens(lacking)
        return files_of(tokenizer)

    # M2M100 numbers its languages after its table, so new pieces get their ids as added tokens.
    model, pieces = extend_model_with_table(files[M2M100_MODEL], tokenizer.get_vocab(), alphabet)
    tokenizer.add_tokens(pieces)
    files = files_of(tokenizer) | {M2M100_MODEL: model}
    return _reading_special_tokens_as_text(files) if pieces else files


def _reading_special_tokens_as_text(files: Files) -> Files:
    """Return a tokenizer's files, set not to cut a text at a string like a special token."""
    return with_settings(files, {"split_special_tokens": True})
