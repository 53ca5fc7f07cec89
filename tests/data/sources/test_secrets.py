from attnflow.data.sources.address import without_secrets


def test_an_address_loses_its_secrets_as_a_key_too():
    signed = "https://user:password@example.org/text.tsv?signature=abc"
    recipe = {"data": {"train": [signed], "checksums": {signed: "0" * 64}}}
    plain = "https://example.org/text.tsv"
    assert without_secrets(recipe) == {"data": {"train": [plain], "checksums": {plain: "0" * 64}}}
