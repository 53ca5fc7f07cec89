"""The codes by which NLLB, mBART and M2M100 are told both languages, and adding new ones."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .... import InputError
from ....data.text.languages import UNKNOWN, base_language, closest, codes_for, script_of
from ...libraries import library
from ...vocabulary.directions import LanguageRefused
from .library import files_of, tokenizer_from, with_generic_class

# The first form of language code is NLLB's, and the second that of mBART and M2M100.
CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2,3}(_[A-Z]{2})?")
# A tokenizer that has gained a code lists the tokens of all its codes under this key of its config.
CODE_TOKENS = "attnflow_language_codes"
UNDETERMINED_SCRIPT = "Zyyy"


def language_codes(tokenizer: Any) -> list[str]:
    """Return a tokenizer's language codes as `src_lang` takes them, or none if it has none."""
    if not hasattr(tokenizer, "src_lang"):
        return []
    if CODE_TOKENS in tokenizer.init_kwargs:
        return list(tokenizer.init_kwargs[CODE_TOKENS])
    codes = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.all_special_tokens
    return list(filter(CODE.fullmatch, codes))


def no_languages() -> InputError:
    """Return the refusal of a checkpoint that has not been told its languages."""
    return InputError("it must be told the languages. Give --source and --target")


def code_for(language: str, codes: Sequence[str]) -> str:
    """Return a checkpoint's code for a language and its script, such as `zho_Hant` for `zh-TW`."""
    if language == UNKNOWN:
        raise no_languages()
    code = _closest_code(language, codes)
    if code is None:
        raise LanguageRefused(
            f"it has no code for the language {language}. A language may be given as one of its "
            f"codes, which are: {' '.join(map(_tag_of, codes))}"
        )
    return code


def set_languages(tokenizer: Any, languages: Sequence[str]) -> None:
    """Tell the library's tokenizer the source and the target language, if it has codes for them."""
    if codes := language_codes(tokenizer):
        source, target = languages
        tokenizer.tgt_lang = code_for(target, codes)
        tokenizer.src_lang = code_for(source, codes)
        tokenizer.init_kwargs |= {"src_lang": tokenizer.src_lang, "tgt_lang": tokenizer.tgt_lang}


def lacking_languages(tokenizer: Any, languages: Iterable[str]) -> list[str]:
    """Return those of the languages for which a tokenizer with language codes has none."""
    codes = language_codes(tokenizer)
    if not codes:
        return []
    named = sorted(set(languages) - {UNKNOWN})
    return [language for language in named if _closest_code(language, codes) is None]


def with_new_codes(
    files: Mapping[str, bytes], lacking: Sequence[str], languages: Sequence[str]
) -> tuple[dict[str, bytes], list[tuple[int, list[int]]]]:
    """Return a tokenizer's files with a code for each lacking language, and set to `languages`.

    The second result has each new code's token, with the tokens of the codes that are most like it.
    """
    tokenizer = tokenizer_from(files)
    # The classes of mBART and M2M100 know only the codes in their source, and fail on any other.
    has_fixed_codes = hasattr(tokenizer, "lang_code_to_id")
    known = language_codes(tokenizer)
    if hasattr(tokenizer, "lang_code_to_token"):
        known = [tokenizer.lang_code_to_token[code] for code in known]
        tokenizer = _in_nllb_class(tokenizer)

    added = list(dict.fromkeys(_new_code(language, known) for language in lacking))
    tokenizer.add_special_tokens(
        {"extra_special_tokens": added}, replace_extra_special_tokens=False
    )
    tokenizer.init_kwargs[CODE_TOKENS] = [*known, *added]
    set_languages(tokenizer, languages)
    ids_of = tokenizer.convert_tokens_to_ids
    relatives = [(ids_of(code), ids_of(_codes_like(code, known))) for code in added]
    extended = files_of(tokenizer)
    return with_generic_class(extended) if has_fixed_codes else extended, relatives


def _tag_of(code: str) -> str:
    """Return the language tag in a code, which M2M100's tokens put between underscores."""
    return code.strip("_")


def _closest_code(language: str, codes: Sequence[str]) -> str | None:
    """Return the code that best serves a language, or None if none does."""
    by_tag = {_tag_of(code): code for code in codes}
    tag = closest(_tag_of(language).replace("-", "_"), by_tag)
    return by_tag[tag] if tag else None


def _new_code(language: str, known: Sequence[str]) -> str:
    """Return a code for a language in the form of the known ones: `kal_Latn`, `kl_XX`, `__kl__`."""
    base = base_language(language)
    script = script_of(language)
    if all(re.fullmatch("[a-z]+_[A-Z][a-z]{3}", code) for code in known):
        if re.fullmatch("[a-z]{3}_[A-Z][a-z]{3}", language):
            return language
        in_other_scripts = (code[:3] for code in known if base_language(code) == base)
        spellings = (*in_other_scripts, base, *codes_for(base))
        three_letters = (spelling for spelling in spellings if len(spelling) == 3)
        return f"{next(three_letters, base)}_{script or UNDETERMINED_SCRIPT}"
    has_usual_script = script == script_of(base)
    if known[0].startswith("__"):
        return f"__{base}__" if has_usual_script else f"__{base}_{script}__"
    return f"{base}_XX" if has_usual_script else f"{base}_{script}"


def _codes_like(code: str, known: Sequence[str]) -> list[str]:
    """Return the known codes of the same script as a new one, or all if none has that script."""
    script = script_of(_tag_of(code))
    return [other for other in known if script_of(_tag_of(other)) == script] or list(known)


def _in_nllb_class(tokenizer: Any) -> Any:
    """Return M2M100's tokenizer as one of NLLB's class, with the same tokens and ids.

    Both are SentencePiece's BPE, and put a language's code first. Only NLLB's can gain a code.
    """
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    vocab = {piece: token for token, piece in enumerate(pieces)}
    model = library("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(
        tokenizer.sp_model.serialized_model_proto()
    )
    scores = {entry.piece: entry.score for entry in model.pieces if entry.piece in vocab}
    return library().NllbTokenizer(
        vocab=vocab,
        merges=library("transformers.tokenization_utils_base").generate_merges(vocab, scores),
        mask_token=None,
        src_lang=tokenizer.get_lang_token(tokenizer.src_lang),
        extra_special_tokens=list(tokenizer.lang_token_to_id),
        model_max_length=tokenizer.model_max_length,
        _spm_precompiled_charsmap=model.normalizer_spec.precompiled_charsmap or None,
    )
