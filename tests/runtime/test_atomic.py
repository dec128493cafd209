import os
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from ckptdoctor.runtime import staged_save
from ckptdoctor.runtime.atomic import Pending, inherit, temporary_name
from ckptdoctor.runtime.process_locks import locked
from ckptdoctor.runtime.staged_save import StagedSave

posix = pytest.mark.skipif(
    sys.platform == "win32", reason="Windows has no POSIX modes or names of 255 bytes"
)
both = pytest.mark.parametrize("kind", [Pending, StagedSave])


@both
def test_the_old_content_stays_until_the_new_is_published(kind):
    Path("f").write_bytes(b"old")
    with kind("f") as pending:
        pending.stream.write(b"new")
        pending.sync()
        assert (Path("f").read_bytes(), pending.temporary.read_bytes()) == (b"old", b"new")
        pending.publish()
    assert (os.listdir(), Path("f").read_bytes()) == (["f"], b"new")


@both
def test_an_interruption_leaves_nothing_behind(kind):
    with pytest.raises(KeyboardInterrupt), kind("f") as pending:
        pending.stream.write(b"new")
        raise KeyboardInterrupt
    assert os.listdir() == []


@posix
@both
def test_a_replaced_file_keeps_its_mode_and_a_new_one_follows_the_umask(kind):
    Path("private").touch(0o600)
    umask = os.umask(0o027)
    try:
        for name in ("private", "new"):
            with kind(name) as pending:
                pending.publish()
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(os.stat(n).st_mode) for n in ("private", "new")] == [0o600, 0o640]


@posix
@both
def test_the_longest_name_can_be_written(kind):
    with kind("n" * 255) as pending:
        pending.publish()
    assert os.listdir() == ["n" * 255]


@pytest.mark.skipif(sys.platform != "linux", reason="Windows and macOS have no os.setxattr")
def test_a_successor_inherits_extended_attributes_and_keeps_its_own_time():
    Path("previous").touch(0o640)
    Path("successor").touch()
    try:
        os.setxattr("previous", "user.origin", b"run 7")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    os.utime("previous", (0, 0))
    written = os.stat("successor").st_mtime_ns
    inherit("previous", "successor")
    assert os.getxattr("successor", "user.origin") == b"run 7"
    assert os.stat("successor").st_mode == os.stat("previous").st_mode
    assert os.stat("successor").st_mtime_ns == written


def test_a_drafts_folder_is_private_except_where_its_files_would_stay_so(monkeypatch):
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: modes.append(mode) or mkdir(path, mode))
    with StagedSave("a.pt"):
        assert modes == [0o777 if sys.platform == "win32" else 0o700]


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows' ACLs")
@both
def test_a_replaced_file_keeps_its_acl_and_a_new_one_gets_its_folders(kind, is_wine):
    if is_wine:
        pytest.skip("Wine's icacls neither shows nor changes an ACL")

    def acl(name):
        return subprocess.check_output(["icacls", name]).replace(name.encode(), b"").split()

    Path("plain.pt").touch()
    Path("special.pt").touch()
    subprocess.run(["icacls", "special.pt", "/grant", "*S-1-1-0:R"], check=True)
    expected = [acl("plain.pt"), acl("special.pt")]
    for name in ("new.pt", "special.pt"):
        with kind(name) as pending:
            pending.publish()
    assert [acl("new.pt"), acl("special.pt")] == expected


def test_only_drafts_abandoned_for_a_day_are_swept(monkeypatch):
    old, recent = StagedSave("a.pt").__enter__(), StagedSave("b.pt").__enter__()
    old.sync()
    recent.sync()
    moved_aside = temporary_name("model")
    os.mkdir(moved_aside)
    for path in (old.temporary, old.folder, recent.folder, moved_aside):
        os.utime(path, (0, time.time() - staged_save.ABANDONED_SECONDS - 60))
    monkeypatch.setattr(staged_save, "_swept", set())
    with StagedSave("c.pt"):
        assert (old.temporary.exists(), recent.temporary.exists()) == (False, True)
    assert os.path.isdir(moved_aside)


def test_a_lock_admits_one_at_a_time_and_leaves_no_file():
    Path("count").write_text("0")

    def increment():
        for _ in range(10):
            with locked("count"):
                count = int(Path("count").read_text())
                time.sleep(0.001)
                Path("count").write_text(str(count + 1))

    threads = [threading.Thread(target=increment) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (Path("count").read_text(), os.listdir()) == ("40", ["count"])
