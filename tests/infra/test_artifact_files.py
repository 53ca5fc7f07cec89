"""An artifact's files are written and read by path, on a disk and on any other file system."""

import pytest
from pyarrow import fs

from attnflow.infra.storage.artifact import CacheEntry, Damaged
from attnflow.infra.storage.folder import Folder


@pytest.fixture(params=["disk", "remote"])
def entry(request, tmp_path):
    if request.param == "disk":
        return CacheEntry(Folder.at(tmp_path / "entry"))
    # Like object storage, this file system gives no local paths.
    return CacheEntry(Folder(fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "entry"))


def publish(entry):
    with entry.writer() as writer:
        writer.folder.filesystem.create_dir(f"{writer.folder.path}/inner")
        with writer.local_folder() as directory:
            (directory / "inner").mkdir()
            (directory / "inner/b").write_bytes(b"second")
            (directory / "a").write_bytes(b"first")
        return writer.publish({})


def test_files_written_by_path_are_published_and_read_by_path(entry):
    publish(entry)
    artifact = entry.find()
    assert artifact.names() == sorted(artifact.folder.files()) == ["a", "inner/b"]
    with artifact.local_folder() as directory:
        assert (directory / "a").read_bytes() == b"first"
        assert (directory / "inner/b").read_bytes() == b"second"


@pytest.mark.parametrize("damage", ["changed", "gone"])
def test_a_damaged_file_is_refused_and_its_artifact_withdrawn(entry, damage):
    artifact = publish(entry)
    artifact.folder.remove("a")
    if damage == "changed":
        artifact.folder.write("a", b"frist")
    with pytest.raises(Damaged), artifact.local_folder():
        pass
    assert entry.published() is None


def test_a_write_that_finds_no_room_says_where(entry):
    with (
        pytest.raises(OSError, match="No space") as caught,
        entry.writer() as writer,
        writer.local_folder() as directory,
    ):
        (directory / "a").symlink_to("/dev/full")
        (directory / "a").write_bytes(b"first")
    assert caught.value.filename == str(directory)
