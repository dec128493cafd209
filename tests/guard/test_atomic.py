import os
import stat
import sys
import threading
import time
from pathlib import Path

import pytest

from ckptdoctor.runtime import drafts
from ckptdoctor.runtime.atomic import Pending
from ckptdoctor.runtime.drafts import Draft
from ckptdoctor.runtime.locks import locked

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
both = pytest.mark.parametrize("kind", [Pending, Draft])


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


def test_only_drafts_abandoned_for_a_day_are_swept(monkeypatch):
    old, recent = Draft("a.pt").__enter__(), Draft("b.pt").__enter__()
    old.sync()
    recent.sync()
    for path in (old.temporary, old.folder, recent.folder):
        os.utime(path, (0, time.time() - drafts.ABANDONED_SECONDS - 60))
    monkeypatch.setattr(drafts, "_swept", set())
    with Draft("c.pt"):
        assert (old.temporary.exists(), recent.temporary.exists()) == (False, True)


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
