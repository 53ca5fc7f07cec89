"""Counting work without a clock: the lines that Python runs, and the steps of a regex search."""

import re
import sys
from re import _compiler, _parser

import regex


def executed_lines(function, *arguments):
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return lines


def curvature(work, n):
    """The second difference of work(n), over n squared: 0 if it is linear, 1 for n * n / 2."""
    return (work(3 * n) - 2 * work(2 * n) + work(n)) / n**2


def in_standard_syntax(pattern, alphabet):
    """A pattern of `regex` for `re`. Each Unicode property lists its members in the alphabet."""
    if isinstance(pattern, re.Pattern):
        return pattern

    def members(name):
        return "\ue000" + re.escape("".join(c for c in alphabet if regex.match(name, c)))

    def converted(found):
        if found[0].startswith("["):
            return re.sub(r"\\p\{.*?\}", lambda name: members(name[0]), found[0])
        return f"[{members(found[0])}]" if found[0].startswith(r"\p") else found[0]

    return re.compile(re.sub(r"\\p\{.*?\}|\\.|\[(?:\\.|[^]])+\]", converted, pattern.pattern))


class CountingMatcher:
    """A backtracking matcher that follows the parse tree of `re`, and counts its steps.

    Each node becomes a generator of the places where it can end, in the order that `re` tries them.
    """

    def __init__(self, pattern):
        tree = _parser.parse(pattern.pattern, pattern.flags)
        self.state = tree.state
        self.root = self._sequence(tree, pattern.flags)

    def search(self, text):
        """The spans that `finditer` gives, and the steps that it takes to find them."""
        self.text = text
        self.steps = 0
        self.groups = {}
        spans = []
        at = 0
        while at <= len(text):
            end = next(self.root(at), None)
            if end is not None:
                spans.append((at, end))
            at = max(at + 1, end or 0)
        return spans, self.steps

    def _sequence(self, items, flags):
        first, *rest = [self._node(item, flags) for item in items] or [lambda at: iter([at])]
        for following in rest:
            first = self._then(first, following)
        return first

    @staticmethod
    def _then(first, second):
        return lambda at: (end for middle in first(at) for end in second(middle))

    def _node(self, item, flags):
        kind, value = item[0].name, item[1]
        if kind == "BRANCH":
            branches = [self._sequence(each, flags) for each in value[1]]
            return lambda at: (end for branch in branches for end in branch(at))
        if kind == "SUBPATTERN":
            number, added, removed, body = value
            return self._group(number, self._sequence(body, (flags | added) & ~removed))
        if kind.endswith("_REPEAT"):
            return self._repeat(kind, value[0], value[1], self._sequence(value[2], flags))
        if kind.startswith("ASSERT"):
            back = value[1].getwidth()[0] if value[0] < 0 else 0
            return self._lookaround(kind == "ASSERT", back, self._sequence(value[1], flags))
        if kind == "GROUPREF":
            return self._reference(value)
        return self._leaf(_compiler.compile(_parser.SubPattern(self.state, [item]), flags))

    def _leaf(self, pattern):
        def ends(at):
            self.steps += 1
            if found := pattern.match(self.text, at):
                yield found.end()

        return ends

    def _group(self, number, body):
        def ends(at):
            for end in body(at):
                self.groups[number] = self.text[at:end]
                yield end

        return ends

    def _reference(self, number):
        def ends(at):
            self.steps += len(self.groups[number])
            if self.text.startswith(self.groups[number], at):
                yield at + len(self.groups[number])

        return ends

    def _lookaround(self, wanted, back, body):
        def ends(at):
            if (at >= back and next(body(at - back), None) is not None) == wanted:
                yield at

        return ends

    def _repeat(self, kind, least, most, body):
        def ends(at, done=0):
            if kind == "MIN_REPEAT" and done >= least:
                yield at
            for end in body(at) if done < most else ():
                if end > at:
                    yield from ends(end, done + 1)
            if kind != "MIN_REPEAT" and done >= least:
                yield at

        def first_end(at):
            end = next(ends(at), None)
            return iter([] if end is None else [end])

        return first_end if kind == "POSSESSIVE_REPEAT" else ends
