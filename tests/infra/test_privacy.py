"""The home and a store on a disk are closed to other users."""

import os
import stat

import pytest
import released

from attnflow import InputError
from attnflow.infra.home import Home
from attnflow.infra.storage.folder import Folder
from attnflow.pipelines.checks.preflight import check_store

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def folder(path, permissions):
    path.mkdir()
    path.chmod(permissions)
    return path


def test_a_new_home_is_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        Home(tmp_path / "new/home").create()
    finally:
        os.umask(before)
    assert mode(tmp_path / "new/home") == 0o700


@pytest.mark.parametrize("words", [["status"], ["gc"], ["run", "small.yaml", "--dry-run"]])
def test_the_first_command_closes_a_home_that_a_release_left_open(tmp_path, command, words):
    home = released.unpack(tmp_path)
    home.chmod(0o755)
    command(*words)
    assert mode(home) == 0o700
    assert {mode(each) for each in home.glob("runs/*")} == {0o700}


def test_closing_a_home_leaves_the_modes_of_other_things_in_it(tmp_path):
    home = folder(tmp_path / "project", 0o775)
    notes = folder(home / "notes", 0o755)
    Home(home).create()
    assert (mode(home), mode(notes)) == (0o700, 0o755)


def test_a_folder_that_serves_others_is_refused_and_left_as_it_is(tmp_path, monkeypatch):
    like_tmp = folder(tmp_path / "tmp", 0o1777)
    own_folder = folder(tmp_path / "me", 0o755)
    monkeypatch.setenv("HOME", str(own_folder))
    for path in (like_tmp, own_folder):
        with pytest.raises(InputError, match="Set ATTNFLOW_HOME to a new folder inside it"):
            Home(path).create()
        with pytest.raises(InputError, match=r"Set compute\.storage to a new folder inside it"):
            check_store(Folder.at(path))
        assert not list(path.iterdir())
    assert (mode(like_tmp), mode(own_folder)) == (0o1777, 0o755)


@as_root
def test_another_users_home_is_refused(tmp_path, command):
    os.chown(folder(tmp_path / ".attnflow", 0o777), NOBODY, NOBODY)
    assert "belongs to another user" in command("status", status=2).err


@as_root
def test_another_users_link_is_not_followed_to_a_home(tmp_path, command):
    (tmp_path / ".attnflow").symlink_to(target := folder(tmp_path / "public", 0o755))
    os.lchown(tmp_path / ".attnflow", NOBODY, NOBODY)
    assert "belongs to another user" in command("status", status=2).err
    assert mode(target) == 0o755


@as_root
def test_an_open_home_in_which_another_user_has_left_a_file_is_refused(tmp_path, command):
    (planted := folder(tmp_path / ".attnflow", 0o777) / "mlflow.db").touch()
    os.chown(planted, NOBODY, NOBODY)
    assert "Other users can enter" in command("status", status=2).err


@pytest.mark.parametrize(
    ("before", "after"), [(None, 0o700), (0o755, 0o700), (0o2775, 0o2770), (0o770, 0o770)]
)
def test_a_store_is_closed_to_all_but_a_group_that_writes_to_it(tmp_path, before, after):
    if before:
        folder(tmp_path / "store", before)
    check_store(Folder.at(tmp_path / "store"))
    assert mode(tmp_path / "store") == after
