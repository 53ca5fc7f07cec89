"""Files that are too large for S3 to copy in one request."""

import hashlib

import pytest
from pyarrow import fs
from s3_server import s3_server

from attnflow.infra.storage import folder as folders
from attnflow.infra.storage.artifact import CacheEntry
from attnflow.infra.storage.folder import Folder


class LimitedCopies(fs.SubTreeFileSystem):
    """A file system that is no disk to `Folder`, and refuses to copy what S3 would."""

    def copy_file(self, source, target):
        if self.get_file_info(source).size > folders.LARGEST_COPY_BYTES:
            raise OSError("The specified copy source is larger than the maximum allowable size")
        super().copy_file(source, target)


@pytest.mark.parametrize("size", [1000, 1001])
def test_a_file_is_copied_on_either_side_of_the_limit(tmp_path, monkeypatch, size):
    monkeypatch.setattr(folders, "LARGEST_COPY_BYTES", 1000)
    (tmp_path / "bucket").mkdir()
    folder = Folder(LimitedCopies(str(tmp_path), fs.LocalFileSystem()), "bucket")
    folder.write("first", b"x" * size)
    folder.copy_in("second", folder, "first")
    assert folder.read("second") == b"x" * size


@pytest.mark.slow
def test_a_file_of_over_5_gib_goes_to_s3_is_copied_there_and_comes_back(tmp_path):
    large = tmp_path / "large"
    with large.open("wb") as file:
        for gibibytes in range(6):  # The rest is a hole, which takes no room here.
            file.seek(gibibytes << 30)
            file.write(f"gibibyte {gibibytes}".encode())
    with large.open("rb") as file:
        expected = hashlib.file_digest(file, "sha256").hexdigest()

    with s3_server(tmp_path / "server") as s3:
        store = Folder(s3.filesystem, s3.bucket)
        with CacheEntry(store / "checkpoint").writer() as writer:
            writer.write_file("weights", large)
            checkpoint = writer.publish({})
        with CacheEntry(store / "train").writer() as writer:
            writer.adopt("kept", checkpoint, "weights")
            result = writer.publish({})
        checkpoint.entry.delete()
        with result.on_disk("kept") as downloaded, downloaded.open("rb") as file:
            assert downloaded.stat().st_size > 5 << 30
            assert hashlib.file_digest(file, "sha256").hexdigest() == expected
