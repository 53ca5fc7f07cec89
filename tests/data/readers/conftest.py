import pytest

from attnflow.data.readers import InputFile, read_pairs
from attnflow.data.source import Languages, ReadOptions


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Read files given as {name: content}. On disk they get names that tell nothing."""
    folder = tmp_path_factory.mktemp("readers")

    def read(contents, languages=("en", "de"), **options):
        files = []
        for index, (name, content) in enumerate(contents.items()):
            path = folder / str(index)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            files.append(InputFile(path, name))
        sides = languages if isinstance(languages, Languages) else Languages(*languages)
        return list(read_pairs(files, ReadOptions(**options), sides))

    return read
