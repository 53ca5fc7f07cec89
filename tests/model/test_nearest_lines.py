"""The search for each held-out line's nearest training pair, held to a brute-force search."""

import random
import zlib

import pyarrow as pa
import pytest
from rapidfuzz.distance import LCSseq

from attnflow.model.metrics import nearest_lines
from attnflow.pipelines.dataset_operations.near_copies import Search, merge_matches, search_shard

ALPHABETS = {
    "two letters, so many ties": "ab",
    "latin": "eeetttaaoinshrdlu   cmfwyp.,ÄÖ",
    "more characters than a byte has": "".join(map(chr, range(0x4E00, 0x5200))) + "の" * 60 + "𠮷",
}


def corpus(alphabet):
    """Return queries of all lengths, and training pairs of which some are edits of them."""
    rng = random.Random(0)

    def line():
        return "".join(rng.choices(alphabet, k=rng.choice([1, 3, 10, 40, 64, 65, 130, 420])))

    def edited(text):
        rate = rng.choice([0, 0.1, 0.3, 0.4])
        return "".join(rng.choice(alphabet) if rng.random() < rate else each for each in text)

    queries = [line() for _ in range(40)]
    sources = [line() for _ in range(200)] + [edited(rng.choice(queries[:25])) for _ in range(60)]
    rng.shuffle(sources)
    rows = [
        {"source": source, "target": f"t{number}", "line": number // 3, "part": number % 3}
        for number, source in enumerate(sources)
    ]
    return [*queries, "", "☃"], rows


def brute_force(search, rows):
    rows = [row for row in rows if row["part"] in search.parts]
    rows.sort(key=lambda row: (row["part"], row["line"]))
    best = {}
    for number, query in enumerate(search.queries):
        candidates = []
        for row in rows:
            source = row["source"]
            similarity = 2 * LCSseq.similarity(query, source) / (len(query) + len(source))
            if similarity >= 0.7 or zlib.crc32(source.encode()) < search.distant_share * 2**32:
                candidates.append((similarity, row["target"]))
        best[number] = max(candidates, key=lambda candidate: candidate[0])
    return best


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize(("shards", "share"), [(1, 1.0), (5, 1.0), (1, 0.2), (5, 0.2)])
def test_the_matches_are_those_of_a_brute_force_search(alphabet, shards, share, monkeypatch):
    monkeypatch.setattr(nearest_lines, "BLOCK_LINES", 32)
    monkeypatch.setattr(nearest_lines, "BATCH_QUERIES", 16)
    queries, rows = corpus(ALPHABETS[alphabet])
    searches = [Search(queries, [0, 2], share), Search(queries[::-1], [1], share)]
    tables = [pa.Table.from_pylist(rows[start::shards][::-1]) for start in range(shards)]
    matches = merge_matches({}, (search_shard(searches, table) for table in tables))
    for number, search in enumerate(searches):
        found = {
            query: (-match.negative_similarity, match.target)
            for (of_search, query), match in matches.items()
            if of_search == number
        }
        assert found == brute_force(search, rows)


def test_a_match_of_exactly_70_percent_is_a_near_copy():
    shard = pa.table({"source": ["abcdefgXYZ"], "target": ["t"], "line": [1], "part": [0]})
    search = Search(["abcdefghij", "abcdefhijk"], [0], distant_share=0.0)
    matches = merge_matches({}, [search_shard([search], shard)])
    assert {key: match.negative_similarity for key, match in matches.items()} == {(0, 0): -0.7}
    assert merge_matches({}, [search_shard([search._replace(parts=[1])], shard)]) == {}
