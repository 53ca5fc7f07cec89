"""How well a model keeps and places tags, and uses a glossary, on line-aligned files of XML.

python benchmarks/tags.py MODEL test.en test.de [--glossary terms.tsv]
"""

import argparse
import re
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from sacrebleu import corpus_bleu, corpus_chrf

import attnflow
from attnflow.data.readers import InputFile, read_lines
from attnflow.data.text.placeholders import Kind, parse

TAG = re.compile(r"</?\w+>")


def spans(line: str) -> dict[tuple[str, int], str] | None:
    """The text of each element, by its name and its number among those. None if it is not XML."""
    try:
        elements, seen = list(ElementTree.fromstring(f"<_>{line}</_>").iter())[1:], Counter()
    except ElementTree.ParseError:
        return None
    return {(e.tag, seen.update([e.tag]) or seen[e.tag]): "".join(e.itertext()) for e in elements}


def by_position(source: str, translation: str) -> str:
    """The same words, with each tag as far through them as it is through the source's."""
    words, total = TAG.sub(" ", translation).split(), len(TAG.sub(" ", source).split())
    for tag in reversed(list(TAG.finditer(source))):
        before = len(TAG.sub(" ", source[: tag.start()]).split())
        words.insert(round(before * sum(not TAG.fullmatch(w) for w in words) / total), tag[0])
    return " ".join(words)


def span_chrf(outputs: list[str], references: list[str]) -> float:
    found = [(spans(o) or {}, spans(r) or {}) for o, r in zip(outputs, references, strict=True)]
    pairs = [(ours.get(key, ""), text) for ours, theirs in found for key, text in theirs.items()]
    return corpus_chrf([ours for ours, _ in pairs], [[text for _, text in pairs]]).score


def report_tags(name: str, sources: list[str], outputs: list[str], references: list[str]) -> None:
    kept = sum(
        spans(output) is not None and Counter(TAG.findall(source)) == Counter(TAG.findall(output))
        for source, output in zip(sources, outputs, strict=True)
    )
    placed = list(map(by_position, sources, outputs))
    print(
        f"{name}: BLEU {corpus_bleu(outputs, [references]).score:.2f}; {kept} of {len(sources)} "
        f"lines keep their tags and parse; span chrF {span_chrf(outputs, references):.1f}, and "
        f"{span_chrf(placed, references):.1f} by position",
        flush=True,
    )


def report_terms(model, sources: list[str], outputs: list[str], references: list[str]) -> None:
    marked = (model.glossary().marked(parse(source)) for source in sources)
    terms = [Counter(p.translation for p in each if p.kind == Kind.TERM) for each in marked]
    lines = [at for at, each in enumerate(terms) if each]
    steered = model.translate([sources[at] for at in lines])
    used = sum(
        min(count, output.count(term))
        for at, output in zip(lines, steered, strict=True)
        for term, count in terms[at].items()
    )
    right = [[references[at] for at in lines]]
    before, after = (corpus_chrf(e, right).score for e in ([outputs[at] for at in lines], steered))
    print(
        f"glossary: {used} of {sum(each.total() for each in terms)} terms come out as given; "
        f"on their {len(lines)} lines chrF goes from {before:.1f} to {after:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "source", "reference"):
        parser.add_argument(name)
    parser.add_argument("--glossary")
    parser.add_argument("--beam", type=int)
    options = parser.parse_args()
    files = options.source, options.reference
    sources, references = (list(read_lines(InputFile(Path(name), name))) for name in files)
    model = attnflow.load(options.model)
    model = model.using(replace(model.decode, beam=options.beam or model.decode.beam))
    warnings.simplefilter("ignore")
    report_tags("attnflow", sources, outputs := model.translate(sources), references)
    if options.glossary:
        report_terms(model.with_glossary(options.glossary), sources, outputs, references)
    unaided = model.using(replace(model.decode.unaided(), split_sentences=True))
    report_tags("unaided", sources, unaided.translate(sources), references)


if __name__ == "__main__":
    main()
