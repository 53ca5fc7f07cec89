"""Whether a translation has the numbers that its source writes in digits.

A number may change its separators, its script and its leading zeros. It may also take the form
that the other language has for it: 5 pm as 17 Uhr, 20,000 as 2万, 11月 as November, and 3人 as
three people.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from .number_words import spelled_out_numbers

NUMBER = re.compile(
    r"(?:(?<![\w.,)%?？-])[-−.])?"  # a sign, or a decimal point
    r"(?:\d{1,3}(?: \d{3}(?!\d))++|\d++)(?:[.,:'’\u00a0\u202f]\d++)*+"
)
_DIGITS = re.compile(r"[0-9]+")
_DATE = re.compile(r"(?<![\d.])(\d\d?)\.(\d\d?)\.(\d{4}|\d\d)(?!\d)")  # its parts come in any order
_FIGURE = re.compile(r"[0-9]++(?:[.,][0-9]++)*+")  # digits that always belong to one number
_JOINT = re.compile(r"[:'’\s٫٬/-]|\s?h\s?")  # between figures that may belong to one
_MOST_FIGURES = 8  # in one number
_LONGEST_AMOUNT = 24  # characters; longer numbers are only compared digit by digit

_AFTERNOON = re.compile(r"\s?p\.?m\b", re.IGNORECASE)
_MONTH = re.compile(r"\s?[月월]")
# An era's year beside the same year of the common calendar, as in 2007年(平成19年).
_ERA_YEAR = re.compile(
    r"(?<=\d{3})年?[（(]\D{1,4}(\d\d?)年|(?<!\d)(\d\d?)年[（(](?:西暦)?\d{3,4}年?[）)]"
)
# An era's name and year, as in 元弘3年, which a translation may give in the common calendar.
_NAMED_ERA_YEAR = re.compile(r"(?<=[\u4e00-\u9fff]{2})(\d\d?)年(?![間间後后前目])")
_COMMON_YEAR = re.compile(r"(?<!\d)\d{3,4}(?!\d)")
_SCALE_WORD = re.compile(
    r"[\s-]?(?:(?P<e3>thousand|tausend|mille\b|천)|(?P<e4>만)|(?P<e8>억)"
    r"|(?P<e6>million|mio\b)|(?P<e9>billion\b|bn\b|milliard|mrd\b)|(?P<e12>trillion|billionen|조))",
    re.IGNORECASE,
)
_HAN_DIGITS = "〇零一二三四五六七八九"
_TO_ASCII_DIGITS = str.maketrans(_HAN_DIGITS, "00123456789")
_UNIT_EXPONENTS = {"十": 1, "百": 2, "千": 3, "万": 4, "萬": 4, "億": 8, "亿": 8, "兆": 12}
_HAN_UNITS = "".join(_UNIT_EXPONENTS)
_HAN_NUMERAL = re.compile(rf"(?:[0-9]++(?:[.,][0-9]++)*+|[{_HAN_DIGITS}{_HAN_UNITS}])++")
_IN_HAN_NUMERAL = re.compile(rf"[{_HAN_UNITS}]|[^{_HAN_UNITS}]+")

Value = tuple[str, ...]  # a number's groups of digits, without its thousands separators
Span = tuple[int, int]


class NumberCheck(NamedTuple):
    """The numbers of a source that its translation does not have in their own digits."""

    lost: list[str]
    converted: list[str]  # kept in another form than their own digits


def check_numbers(source: str, translation: str) -> NumberCheck:
    """Match each number of a source with one of its translation, which then serves no other."""
    check = NumberCheck([], [])
    if not NUMBER.search(source):
        return check
    present = _Numbers(translation)
    numbers = _numbers_of_source(source, has_common_year=bool(_COMMON_YEAR.search(translation)))
    # The longest choose first. Of equals, as in 7月7日, one that has no other form does.
    numbers.sort(key=lambda number: (-len(number.text), number.has_other_form))
    missing = [number for number in numbers if not present.take_digits(number.digits)]

    kept_amounts: set[_Amount] = set()  # one may hold several numbers, as 1万5000 does
    for number in missing:
        amount = number.amount
        if amount and amount not in kept_amounts and present.take(amount.value):
            kept_amounts.add(amount)
        is_kept = (
            amount in kept_amounts
            or number.needs_no_digits
            or present.take_word(number.digits)
            or any(map(present.take, number.clock_times))
        )
        (check.converted if is_kept else check.lost).append(number.text)
    return check


class _Amount(NamedTuple):
    """A numeral's value with its units, and its place in the text."""

    value: Value
    span: Span


class _SourceNumber(NamedTuple):
    """A number of a source, and the forms that a translation may give it."""

    text: str
    digits: str  # the text in ASCII digits
    amount: _Amount | None  # of which it is the whole or a part
    clock_times: list[Value]
    needs_no_digits: bool  # as a month or an era's year

    @property
    def has_other_form(self) -> bool:
        """Whether a translation may well lack these very digits."""
        is_scaled = self.amount is not None and self.amount.value != _value(self.digits)
        return is_scaled or self.needs_no_digits or bool(self.clock_times)


def _numbers_of_source(source: str, has_common_year: bool) -> list[_SourceNumber]:
    """Return a source's numbers. `has_common_year` is whether its translation may name a year."""
    text = _in_ascii(source)
    amounts = {place: amount for amount in _amounts(text) for place in range(*amount.span)}
    era_years = {year.span(1 if year[1] else 2) for year in _ERA_YEAR.finditer(text)}
    if has_common_year:
        era_years |= {year.span(1) for year in _NAMED_ERA_YEAR.finditer(text)}
    return [
        _SourceNumber(
            text=number[0],
            digits=_in_ascii(number[0]),
            amount=amounts.get(number.start()),
            clock_times=_clock_times(text, number.span()),
            needs_no_digits=number.span() in era_years or _is_month(text, number.span()),
        )
        for number in NUMBER.finditer(source)
    ]


class _Numbers:
    """Every way to read numbers in a translation. Readings that overlap exclude one another."""

    def __init__(self, text: str) -> None:
        text = _DATE.sub(r"\1/\2/\3", _in_ascii(text))
        self.spans = defaultdict[Value, list[Span]](list)
        self.taken: set[int] = set()
        for start, end in _spans_of_numbers(text):
            value = _value(text[start:end])
            self.spans[value].append((start, end))
            if text[start - 1 : start] in ("-", "−", "–"):
                self.spans["-", *value].append((start, end))
            if text[start - 1 : start] == ".":
                self.spans[_value(text[start - 1 : end])].append((start, end))
            for time in _clock_times(text, (start, end)):
                self.spans[time].append((start, end))
        for value, span in _amounts(text):
            self.spans[value].append(span)
        self.words = Counter(map(str, spelled_out_numbers(text)))

    def take_digits(self, number: str) -> bool:
        """Use up the same digits, and return whether the translation had them."""
        figures = _FIGURE.findall(number)
        if len(figures) > _MOST_FIGURES:
            return all(self.take(_value(figure)) for figure in figures)
        return self.take(_value(number))

    def take_word(self, digits: str) -> bool:
        """Use up a word for this number, and return whether the translation had one."""
        self.words[digits] -= 1
        return self.words[digits] >= 0

    def take(self, value: Value) -> bool:
        """Use up a number of this value, and return whether the translation had one."""
        spans = self.spans.get(value, [])
        while spans:
            places = range(*spans.pop())
            if self.taken.isdisjoint(places):
                self.taken.update(places)
                return True
        return False


def _spans_of_numbers(text: str) -> Iterator[Span]:
    """Yield the span of each figure, and of each run that may be one number, such as 9 h 30."""
    starts: list[int] = []
    previous_end = 0
    for figure in _FIGURE.finditer(text):
        if not _JOINT.fullmatch(text, previous_end, figure.start()):
            starts = []
        starts = [*starts, figure.start()][-_MOST_FIGURES:]
        previous_end = figure.end()
        yield from ((start, figure.end()) for start in starts)


def _value(number: str) -> Value:
    """Return a number's sign and groups of digits, which are alike however it is punctuated."""
    sign = ("-",) if number[0] in "-−" else ()
    first, *others = _DIGITS.findall("0" + number if number[0] == "." else number)
    groups = [[first.lstrip("0") or "0"]]
    for digits in others:
        if len(digits) == 3 and groups[0] != ["0"]:  # only a thousands separator may go
            groups[-1].append(digits)
        else:
            groups.append([digits])
    return (*sign, *map("".join, groups))


def _is_month(text: str, span: Span) -> bool:
    """Whether a number names a month, for which most languages have a word."""
    digits = text[slice(*span)]
    is_small = len(digits) <= 2 and digits.isdecimal() and int(digits) <= 12
    return is_small and bool(_MONTH.match(text, span[1]))


def _clock_times(text: str, span: Span) -> list[Value]:
    """Return the other ways to write a time: on the 24-hour clock, and with or without :00."""
    hour, *minutes = _value(text[slice(*span)])
    if len(hour) > 2 or hour == "-" or len(minutes) > 1:
        return []
    is_afternoon = int(hour) < 12 and _AFTERNOON.match(text, span[1])
    if not is_afternoon:
        return [(hour,)] if minutes == ["00"] else []
    hour = str(int(hour) + 12)
    return [(hour,), (hour, "00")] if minutes in ([], ["00"]) else [(hour, *minutes)]


def _amounts(text: str) -> Iterator[_Amount]:
    """Yield each number such as 2.5 million, 1万5000 and 五十."""
    for numeral in _HAN_NUMERAL.finditer(text):
        if len(numeral[0]) > _LONGEST_AMOUNT:
            continue
        amount = _amount(numeral[0])
        scale = _SCALE_WORD.match(text, numeral.end())
        if amount is not None and scale:
            amount *= 10 ** int(str(scale.lastgroup).removeprefix("e"))
        if amount is not None:
            yield _Amount(_value(f"{amount.normalize():f}"), numeral.span())


def _amount(numeral: str) -> Decimal | None:
    """Return the value of digits with Han units among them, unless they are a date or the like."""
    total = below_myriad = digits = Decimal(0)
    for piece in _IN_HAN_NUMERAL.findall(numeral):
        if piece not in _UNIT_EXPONENTS:
            groups = _value(piece.translate(_TO_ASCII_DIGITS))
            if len(groups) > 2:
                return None
            digits = Decimal(".".join(groups))
            continue
        unit = 10 ** _UNIT_EXPONENTS[piece]
        if unit < 10_000:
            below_myriad += (digits or 1) * unit
            digits = Decimal(0)
        else:
            total += (below_myriad + digits or 1) * unit
            below_myriad = digits = Decimal(0)
    return total + below_myriad + digits


def _in_ascii(text: str) -> str:
    """Return a text with the digits of every script as ASCII digits."""
    if text.isascii():
        return text
    return re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
