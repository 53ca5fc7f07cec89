"""Finding pairs whose sides are no translations of each other, from the corpus alone.

words.py        texts -> bags of words, in any script
lexicon.py      a sample of pairs -> the words that go together, and the evidence in each pair
corruption.py   real pairs -> pairs that are misaligned on purpose
mixture.py      real and corrupted pairs -> what tells them apart, and the real ones' share of noise
scorer.py       the evidence in real and in corrupted pairs -> a score for any pair
numbers.py      pairs with numbers -> those whose numbers differ, where too many do
slips.py        scores in the order of a file -> the stretches in which its lines slip
judge.py        all of these -> the misaligned pairs of each source
inspection.py   the same for one file, with no engine
"""
