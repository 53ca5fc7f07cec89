"""How well the rule `misaligned` finds noise that is put into real corpora, and real noise.

    python benchmarks/misaligned.py CORPORA [--only NAME...] [--write FOLDER]

CORPORA is laid out as `ATTNFLOW_TEST_CORPORA` is. The rule runs alone, in this process, with the
sampling and the shards of a run. In a run, other rules drop some of the same pairs first.
The `gettext` corpora are the messages of all programs that the machine has installed.
`--write` saves Multi30k with 30% misaligned as noisy.{lang}, and its sound pairs as sound.{lang}.
"""

import argparse
import gettext
import gzip
import lzma
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.metrics import roc_auc_score

from attnflow.data.cleaning.alignment.judge import Judge
from attnflow.data.cleaning.alignment.words import BagPairs
from attnflow.data.shards import SHARD_ROWS
from attnflow.data.source import Languages
from attnflow.data.text.normalization import tidy
from attnflow.pipelines.dataset_operations.aligning import Learning, Sampler
from attnflow.pipelines.stages.clean.alignment import SAMPLE, share_out

Text = tuple[list[str], list[str]]
# The files of each corpus, and the share of its pairs to misalign.
CORPORA = {
    "multi30k-en-de": (["multi30k/train.en.gz", "multi30k/train.de.gz"], 0.3),
    "multi30k-de-fr": (["multi30k/train.de.gz", "multi30k/train.fr.gz"], 0.3),
    "kyoto-ja-en": (["kyoto/train.ja.xz", "kyoto/train.en.xz"], 0.25),
    "tatoeba-en-de": (["ende/tatoeba.en-de.tsv.gz"], 0.3),
    "tatoeba-en-hi": (["formats/anki.en-hi.txt"], 0.3),
    "newstest2013-en-fr": (["wmt/newstest2013.en.gz", "wmt/newstest2013.fr.gz"], 0.3),
    "help-en-de": (["help/train.en.gz", "help/train.de.gz"], 0.3),
}
LOCALES = Path("/usr/share/locale")
CATALOGUES = [f"gettext-{language}" for language in ("ru", "zh_CN", "ko", "hi", "th", "ar")]


def read_lines(path: Path) -> list[str]:
    """Read the lines of a file that may be compressed."""
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)
    with opener(path, "rt", encoding="utf-8", newline="\n") as file:
        return [line.rstrip("\n") for line in file]


def read_text(corpora: Path, names: list[str]) -> Text:
    """Read two line-aligned files, or the first two columns of one."""
    if len(names) == 2:
        return read_lines(corpora / names[0]), read_lines(corpora / names[1])
    rows = [line.split("\t") for line in read_lines(corpora / names[0])]
    return [row[0] for row in rows], [row[1] for row in rows]


def read_catalogues(language: str) -> Text:
    """Read the distinct, translated messages of a language's compiled gettext catalogues."""
    pairs = {}
    for path in sorted((LOCALES / language / "LC_MESSAGES").glob("*.mo")):
        if path.name.startswith("iso_"):  # These are lists of names.
            continue
        with path.open("rb") as file, suppress(UnicodeError, IndexError):  # a broken header
            for key, target in gettext.GNUTranslations(file)._catalog.items():
                if isinstance(key, str):  # The key of a plural form is a tuple.
                    pairs[tidy(key.rpartition("\x04")[2]), tidy(target)] = None
    translated = [pair for pair in pairs if all(pair) and pair[0].lower() != pair[1].lower()]
    return [source for source, _ in translated], [target for _, target in translated]


def learn(*texts: Text) -> list[Judge]:
    """Return a judge for each of a recipe's training sources."""
    sizes = {part: len(sources) for part, (sources, _) in enumerate(texts)}
    sampler = Sampler(Languages("source", "target"), sizes, share_out(SAMPLE, sizes))
    samples = {}
    for part, (sources, targets) in enumerate(texts):
        columns = {"source": sources, "target": targets, "line": np.arange(len(sources)) + 1}
        rows = pa.table(columns | {"part": [part] * len(sources), "rule": [None] * len(sources)})
        samples[part] = sampler(0, rows)
    return list(Learning(samples, [])().values())


def dropped_by(judge: Judge, text: Text) -> np.ndarray:
    """Return a mask of the pairs that a judge drops, one shard at a time."""
    sources, targets = text
    shards = [slice(start, start + SHARD_ROWS) for start in range(0, len(sources), SHARD_ROWS)]
    return np.concatenate([judge(sources[rows], targets[rows]).is_misaligned for rows in shards])


def misalign(text: Text, share: float, noise: str) -> tuple[Text, np.ndarray]:
    """Give a share of the pairs another's target; return the text, and a mask of those pairs."""
    sources, targets = text
    random = np.random.default_rng(0)
    partners = np.arange(len(sources))
    chosen = random.random(len(sources)) < share
    if noise == "shuffled":
        partners[chosen] = random.permutation(partners[chosen])
    elif noise == "next line":
        partners[chosen] = (partners[chosen] + 1) % len(sources)
    changed = [targets[partner] for partner in partners]
    return (sources, changed), np.array(
        [new != old for new, old in zip(changed, targets, strict=True)]
    )


def measure(name: str, text: Text, share: float) -> None:
    """Print what the rule drops of a corpus as it is, and with each kind of noise."""
    print(f"{name}: {len(text[0]):,} pairs")
    for noise in ("none", "shuffled", "next line"):
        noisy, is_wrong = misalign(text, share, noise)
        started = time.process_time()
        (judge,) = learn(noisy)
        dropped = dropped_by(judge, noisy)
        found = f"{dropped[is_wrong].mean():.2%} of {is_wrong.sum():,}" if is_wrong.any() else "-"
        print(
            f"  noise {noise}: estimated {judge.misaligned_share:.2%}; "
            f"drops {found} misaligned, and "
            f"{dropped[~is_wrong].mean():.3%} ({dropped[~is_wrong].sum():,}) of the rest; "
            f"{time.process_time() - started:.1f} CPU s. {judge.doubt or ''}",
            flush=True,
        )


def measure_paracrawl(corpora: Path) -> None:
    """Print the area under the ROC curve for the label A against V and F, on each half."""
    rows = [line.split("\t") for line in read_lines(corpora / "paracrawl/v3.en-de.tsv")[1:]]
    sources, targets, labels, bicleaner = map(list, zip(*rows, strict=True))
    judge, _ = learn((sources, targets), read_text(corpora, CORPORA["tatoeba-en-de"][0]))
    scores = {
        "attnflow": judge.scorer(BagPairs.of(sources, targets)),
        "Bicleaner": np.array(bicleaner, float),
    }
    is_wrong = np.array(labels) == "A"
    dropped = dropped_by(judge, (sources, targets))
    for start, half in enumerate(("odd rows, tuned on", "even rows, held out")):
        chosen = np.isin(labels, ["A", "V", "F"]) & (np.arange(len(rows)) % 2 == start)
        areas = {name: roc_auc_score(~is_wrong[chosen], scores[name][chosen]) for name in scores}
        print(
            f"paracrawl, {half}:", ", ".join(f"{name} {area:.3f}" for name, area in areas.items())
        )
        for name, rows_of_label in (("A", chosen & is_wrong), ("V and F", chosen & ~is_wrong)):
            print(f"  drops {dropped[rows_of_label].sum()} of {rows_of_label.sum()} {name}")


def write_noisy_multi30k(corpora: Path, folder: Path) -> None:
    """Save the misaligned Multi30k of the measurement, and its sound pairs alone."""
    names, share = CORPORA["multi30k-en-de"]
    noisy, is_wrong = misalign(read_text(corpora, names), share, "shuffled")
    folder.mkdir(parents=True, exist_ok=True)
    for language, lines in zip(("en", "de"), noisy, strict=True):
        sound = [lines[row] for row in np.flatnonzero(~is_wrong)]
        for name, content in (("noisy", lines), ("sound", sound)):
            (folder / f"{name}.{language}").write_text("\n".join(content) + "\n", "utf-8")


def main() -> None:
    """Run the measurements that the command line asks for."""
    names = [*CORPORA, *CATALOGUES, "paracrawl"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--only", nargs="*", choices=names, default=names)
    parser.add_argument("--write", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    if arguments.write:
        write_noisy_multi30k(arguments.corpora, arguments.write)
    for name in arguments.only:
        if name == "paracrawl":
            measure_paracrawl(arguments.corpora)
        elif name in CATALOGUES:
            measure(name, read_catalogues(name.removeprefix("gettext-")), 0.3)
        else:
            files, share = CORPORA[name]
            measure(name, read_text(arguments.corpora, files), share)


if __name__ == "__main__":
    main()
