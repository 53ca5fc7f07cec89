"""Language tags: their aliases, their scripts, and which tag can stand for which.

The facts come from Babel's copy of Unicode CLDR. No other module takes a tag apart.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

UNKNOWN = "und"

# Codes that corpora and checkpoints use for one language, and that CLDR keeps apart.
_SYNONYMS = {
    "no": "nb",  # written Norwegian is Bokmål, unless it is tagged as Nynorsk
    "pbt": "ps",  # NLLB's only Pashto
    "pob": "pt_BR",  # OPUS's code for Brazilian Portuguese
    "quy": "qu",  # NLLB's only Quechua
}
# What gettext writes after an @ to name a script.
_SCRIPT_MODIFIERS = {
    "latin": "Latn",
    "iqtelif": "Latn",
    "cyrillic": "Cyrl",
    "arabic": "Arab",
    "devanagari": "Deva",
    "shaw": "Shaw",
}
_RIGHT_TO_LEFT = {"Adlm", "Arab", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa"}


class LanguageTag(NamedTuple):
    """The parts that a tag states, each in its standard spelling, or empty if it is left out."""

    language: str
    script: str = ""
    region: str = ""
    variants: frozenset[str] = frozenset()


def _cldr(table: Literal["language_aliases", "likely_subtags"]) -> Mapping[str, Any]:
    """Return a table of CLDR. Babel is imported on use, since a bare training loop needs none."""
    from babel.core import get_global

    return get_global(table)


@lru_cache(maxsize=1024)
def parse_tag(tag: str) -> LanguageTag:
    """Read a tag in any usual spelling, such as `pt-BR`, `por`, `zho_Hant` or `sr_RS@latin`."""
    locale, _, modifier = tag.strip().lower().partition("@")
    without_encoding = re.sub(r"\.(utf|iso|cp|euc|koi|gb|big).*", "", locale)
    code, *subtags = re.split("[-_]", without_encoding)
    # An alias may bring subtags of its own, as `sh` stands for `sr_Latn`.
    standard = _standard_code(code)
    language, *implied = _SYNONYMS.get(standard, standard).split("_")
    if modifier:
        subtags.append(_SCRIPT_MODIFIERS.get(modifier, modifier))

    script = region = ""
    variants = set()
    for subtag in (*implied, *subtags):
        if re.fullmatch("[A-Za-z]{4}", subtag):
            script = subtag.title()
        elif re.fullmatch("[A-Za-z]{2}|[0-9]{3}", subtag):
            region = subtag.upper()
        else:
            variants.add(subtag)
    if script == "Hang":  # NLLB's name for the script of ordinary Korean
        script = "Kore"
    return LanguageTag(language, script, region, frozenset(variants))


def _standard_code(code: str) -> str:
    """Return the code that CLDR prefers, such as `de` for `deu`."""
    return str(_cldr("language_aliases").get(code, code))


def base_language(tag: str | None) -> str:
    """Return the language of a tag, without script or region: `pt` for `pt-BR`, and for `por`."""
    return parse_tag(tag or "").language


def _likely(tag: LanguageTag) -> LanguageTag:
    """Return the script and the region that are most usual for what a tag states."""
    table = _cldr("likely_subtags")
    for key in (f"{tag.language}_{tag.script}", f"{tag.language}_{tag.region}", tag.language):
        if key in table and tag.language != UNKNOWN:
            return parse_tag(table[key])
    return tag


def script_of(tag: str) -> str:
    """Return a tag's script, or else the usual one: `Hant` for `zh-TW`, `Hans` for `zh`."""
    parsed = parse_tag(tag)
    return parsed.script or _likely(parsed).script


def stated_script(tag: str) -> str:
    """Return the script that a tag names, itself or by its region. Empty for a bare language."""
    parsed = parse_tag(tag)
    return script_of(tag) if parsed.script or parsed.region else ""


def is_one_language(tag: str) -> bool:
    """Whether a tag names a known language, and not a family such as `gem` or `ROMANCE`."""
    return base_language(tag) in _cldr("likely_subtags") and base_language(tag) != UNKNOWN


def serves(offered: str, wanted: str) -> bool:
    """Whether text in the `offered` language will do for someone who asks for the `wanted` one.

    Another region will do, and another script will not. A bare `zh` means its usual script.
    """
    if base_language(offered) != base_language(wanted):
        return False
    scripts = {script_of(offered), script_of(wanted)}
    return len(scripts) == 1 or "" in scripts


def closest(wanted: str, offered: Iterable[str]) -> str | None:
    """Return the offered tag that best serves the wanted one, or None if none serves it."""
    asked = parse_tag(wanted)

    def written_language(tag: str) -> str:
        return _standard_code(re.split("[-_@]", tag.lower())[0])

    def closeness(tag: str) -> tuple[bool, ...]:
        parsed = parse_tag(tag)
        return (
            tag == wanted,
            parsed.variants == asked.variants,
            parsed.region == asked.region,
            not parsed.region,
            parsed.region == _likely(asked).region,
            written_language(tag) == written_language(wanted),  # `nob`, not `nor`, for `nb`
            bool(parsed.script),  # OPUS-MT's bare `cmn` is text whose script was not recognised
        )

    candidates = [tag for tag in offered if serves(tag, wanted)]
    return max(candidates, key=closeness, default=None)


def matches(one: str, other: str) -> bool:
    """Whether two tags may label the same text, as nothing that they state differs.

    `en-US`, `en_us` and `eng` match `en`, and `zh-TW` matches `zh-Hant`. `zh-CN` does not match
    `zh-TW`, nor does `en-US` match `en-GB`.
    """
    first = parse_tag(one)
    second = parse_tag(other)
    stated = (
        (stated_script(one), stated_script(other)),
        (first.region, second.region),
        (first.variants, second.variants),
    )
    differs = any(left and right and left != right for left, right in stated)
    return first.language == second.language and not differs


def is_right_to_left(tag: str) -> bool:
    """Whether a language is written from right to left."""
    return script_of(tag) in _RIGHT_TO_LEFT


def english_name(tag: str) -> str:
    """Return a language's name for a prompt, with its script if that is not the usual one."""
    from babel import Locale

    english = Locale("en")
    language = base_language(tag)
    script = script_of(tag)
    name = str(english.languages.get(language, tag))
    if script == script_of(language) or language not in english.languages:
        return name
    return f"{name} ({english.scripts.get(script, script)})"


def language_names(in_language: str) -> dict[str, str]:
    """Return the names that a language has for all languages, by tag, if they are known."""
    from babel import Locale, localedata

    if not localedata.exists(in_language):
        return {}
    return {code.replace("_", "-"): name for code, name in Locale(in_language).languages.items()}


def codes_for(language: str) -> list[str]:
    """Return the other codes of a language, such as `deu` and `ger` for `de`."""
    codes = (*_cldr("language_aliases"), *_SYNONYMS)
    return [code for code in codes if parse_tag(code) == LanguageTag(language)]


@cache
def regions_and_scripts() -> frozenset[str]:
    """Return every code of a region or a script, in lower case."""
    from babel import Locale

    english = Locale("en")
    return frozenset(code.lower() for code in (*english.territories, *english.scripts))
