"""The patterns of tags, format fields, addresses and emoji.

A search with any of these takes time in proportion to the text. An unbounded repeat is therefore
possessive where giving characters back cannot help, and stops at the mark that opens its own kind.
"""

import re

import regex

# An address ends at a space or a quotation mark, and where a script without spaces begins.
_NOT_IN_ADDRESS = r'\s<>"«»\u0e00-\u0eff\u2000-\u206f\u2e80-\ud7af\uff00-\uffef'
_ADDRESSES = (
    rf"\b(?:(?:https?|ftp)://|www\.)[^{_NOT_IN_ADDRESS}]*[^{_NOT_IN_ADDRESS}.,;:!?')\]]",
    r"\bdata:[\w.+-]++/[\w.+-]++(?:;[\w=.+-]++)*+,[\w+/=%-]++",  # an inline file
    r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++",  # e-mail
)

_BRACE_FIELDS = (
    r"\{\{\{[^{}]++\}\}\}",  # {{{name}}}
    r"\{\{(?:[^{}]|\{[^{}]*+\})++\}\}",  # {{ name }}, {{ name | format({...}) }}
    r"[$#]\{[^{}]*+\}",  # ${a + b}, Ruby's #{name}
    r"%?\{[^{}\s]*+\}",  # {0}, %{name}
    r"\{[\w.\[\]]*+[:!](?:[^{}]|\{\w*+\})*+\}",  # {n: >5}, {n:{width}}
    r"\{\s*+[\w.-]++\s*+,\s*+(?:(?:number|date|time|spellout|ordinal|duration)\b|-?\d)[^{}]*+\}",
    r"\{ (?:[$-][\w.-]++|[A-Z]++\([^{}()]*+\)) \}",  # Fluent's { $name }, { NUMBER($n) }
    r"\{%[^{}]+%\}",  # {% tag %}
    r"\{#[^{}]+#\}",
)

_WIDTH = r"(?:\d++|\*(?:\d++\$)?)"
_FLAGS_AND_WIDTH = rf"[-+0#',]*+{_WIDTH}?(?:\.{_WIDTH})?"
_CONVERSION = (
    r"(?:<PRI\w++>"  # gettext's %<PRIu64>
    r"|(?<=#)@\w++@"  # Apple's %#@files@
    r"|[tT][A-Za-z](?![A-Za-z])"  # Java's %tY
    r"|(?:hh|ll|I64|I32|[hlLjzqt])?[A-Za-z@])"
)
_PRINTF = _FLAGS_AND_WIDTH + _CONVERSION  # what follows the %
_PERCENT_FIELDS = (
    rf"%(?:\([^()\s]++\)|\d++\$|\[\d++\]){_PRINTF}",  # %(name)s, %1$d, Go's %[1]s
    rf"%<(?!PRI)\w++>{_PRINTF}",  # Ruby's %<name>s
    rf"%<{_PRINTF}(?![\w>/]|\s++[\w:-]++=)",  # Java's %<s, but not the tag of 5%<b>
    r"%\d++![^!\s%]++!",  # Windows' %1!s!
    r"(?<!\d)%[A-Z]\w++%(?![A-Za-z])",  # %USERNAME%
    r"%%",
    r"(?<!\d)%L\d",  # Qt's %L1
    rf"(?<!\d)(?<!\d\s)%(?!-[A-Z]\w){_PRINTF}",  # %s, %.2f, %dms
    rf"%(?!-[A-Z]){_PRINTF}(?![a-z])(?<![G-WYZ])",  # 100%s, but not 5 %iger
    r"(?<!\d)%\d(?![.,]?\d)",  # %1
)

_OTHER_FIELDS = (
    r"(?<!\d)\$\d(?![-.,]?\d|\s?(?:[mb]illion|trillion|bn|[mMkK])\b)",  # $1, but not $6 million
    r"\$t?\([\w.:-]++\)",  # $(NAME), i18next's $t(key)
    r"\$\w++\$",
    r"\$[A-Za-z_]\w*+",
    r"\\\([\w.]++\)",  # Swift's \(name)
    r"#\w++#",
    r"`[^`]{1,200}+`",
    r"\b(?=\w*_)(?=\w*[A-Za-z])(?!(?:_[A-Za-z]|[A-Z][a-z]*_)[a-z]*\b)\w+",  # JAVA_HOME, not _Open
)

_ATTRIBUTE = r"""[\w:.@-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?+"""
_MARKUP = (
    r"!?\[(?=[^][]*+\]\([^()\s]++\))",  # Markdown's links and images
    r"\]\([^()\s]++\)",
    r"\*\*",
    r"&(?:[A-Za-z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});",  # &amp;
    rf"</?\w[\w:.-]{{0,63}}+(?:\s++{_ATTRIBUTE})*+\s*+/?>",  # <b>, <0>
    r"<!--(?:(?!<!--|-->).)*+-->",
    r"<\?(?:(?!<\?|\?>).)*+\?>",
    r"<%(?:(?!<%|%>).)*+%>",
    r"<!(?i:doctype)[^<>]*+>",
    r"\[/?(?i:b|i|u|s|br|url|img|code|quote|color|size|font|list|center|spoiler)(?:=[^][]*+)?\]",
)

PLACEHOLDER = re.compile(
    "|".join([*_ADDRESSES, *_BRACE_FIELDS, *_PERCENT_FIELDS, *_OTHER_FIELDS, *_MARKUP]), re.ASCII
)
MAY_HOLD_PLACEHOLDER = re.compile(r"[<{%$&@\[_#`*\\]|\]\(|://|www\.|data:")

# A field that holds several messages, of which a program picks one. Each has a head, which ends
# where the first message begins, and a joint after each message.
ICU_HEAD = re.compile(  # {count, plural, one {...} other {...}}
    r"\{\s*+[\w.-]++\s*+,\s*+(?i:plural|selectordinal|select)\s*+,[^{}]*+\{"
)
ICU_JOINT = re.compile(r"\}[^{}]*+[{}]")
_CHOICE_LIMIT = r"\s*+-?(?:[\d.]++|∞)\s*+[#<≤]"
CHOICE_HEAD = re.compile(  # Java's {0,choice,0#no files|1#one file|1<{0} files}
    rf"\{{\s*+\w++\s*+,\s*+(?i:choice)\s*+,{_CHOICE_LIMIT}"
)
CHOICE_JOINT = re.compile(rf"\|{_CHOICE_LIMIT}|\}}")
IN_MESSAGES = re.compile(
    f"{ICU_HEAD.pattern}|{CHOICE_HEAD.pattern}|{PLACEHOLDER.pattern}|[}}#|]", re.ASCII
)

EMOJI = regex.compile(
    r"(?:(?:[\p{Extended_Pictographic}\p{Regional_Indicator}\u2600-\u27bf]|.(?=\ufe0f))"
    r"[\p{Grapheme_Cluster_Break=Extend}\u200d]*+)++"
)
