"""Parallel text in two made-up languages, in any script, with noise whose place is known."""

import numpy as np

# For each way of writing: its letters, how many make a word, and what stands between words.
SCRIPTS = {
    "latin": ("abcdefghiklmnoprstuvz", (2, 9), " "),
    "cyrillic": ("абвгдежзиклмнопрстуфя", (2, 9), " "),
    "chinese": ([chr(0x4E00 + number) for number in range(900)], (1, 3), ""),
    "thai": ([chr(0x0E01 + number) for number in range(46)], (3, 7), ""),
    "korean": ([chr(0xAC00 + 28 * number) for number in range(300)], (1, 4), " "),
}


def parallel_text(pairs, script="cyrillic", dictionary=0, seed=0, words=(4, 20)):
    """Return sources, and targets that have most of their words, translated and reordered."""
    random = np.random.RandomState(dictionary)
    spellings = []
    for letters, sizes, _ in (SCRIPTS["latin"], SCRIPTS[script]):
        letters = list(letters)
        spellings.append(
            ["".join(random.choice(letters, random.randint(*sizes))) for _ in range(400)]
        )
    shares = np.cumsum(1 / np.arange(3, 403))
    random = np.random.RandomState(seed)
    sources = []
    targets = []
    for size in random.randint(*words, pairs):
        meanings = np.searchsorted(shares, random.rand(size) * shares[-1])
        sources.append(" ".join(spellings[0][meaning] for meaning in meanings))
        meanings[random.rand(size) < 0.1] = random.randint(400)
        translated = [spellings[1][meaning] for meaning in random.permutation(meanings)]
        targets.append(SCRIPTS[script][2].join(translated))
    return sources, targets


def with_noise(targets, share):
    """Return the targets with a share of them shuffled, and a mask of those."""
    is_wrong = np.random.RandomState(1).rand(len(targets)) < share
    partners = np.arange(len(targets))
    partners[is_wrong] = np.roll(partners[is_wrong], is_wrong.sum() // 2)
    return [targets[partner] for partner in partners], is_wrong


def with_slip(targets, start, stop, offset=1):
    """Return the targets with those from `start` to `stop` moved by so many lines."""
    slipped = list(targets)
    for row in range(start, stop):
        slipped[row] = targets[(row + offset) % len(targets)]
    return slipped


def write_pairs(path, sources, targets):
    """Write pairs as a table with tabs, and return its path as text."""
    lines = [f"{source}\t{target}\n" for source, target in zip(sources, targets, strict=True)]
    path.write_text("".join(lines), encoding="utf-8")
    return str(path)
