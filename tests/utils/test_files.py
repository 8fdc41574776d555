import errno
import os
import stat
from contextlib import ExitStack
from pathlib import Path

import pytest
from processing_helpers import posix_only
from samples import list_files

from derain.errors import OutputExistsError
from derain.utils import files, locks
from derain.utils.files import atomic_write, remove_temporary_files

PATH = Path("a")


@pytest.mark.parametrize("writer_count", [2, 6])
def test_concurrent_writers_all_finish(writer_count):
    writers = [atomic_write(PATH, overwrite=True) for _ in range(writer_count)]
    for index, writer in enumerate(writers):
        writer.__enter__().write_text(str(index))
    remove_temporary_files(PATH)
    for index, writer in enumerate(writers):
        writer.__exit__(None, None, None)
        assert PATH.read_text() == str(index)
    assert list_files(".") == ["a"]


def test_slower_writer_does_not_replace_without_overwrite():
    with pytest.raises(OutputExistsError), atomic_write(PATH, overwrite=False) as slower:
        slower.write_text("slower")
        with atomic_write(PATH, overwrite=False) as faster:
            faster.write_text("faster")
    assert (list_files("."), PATH.read_text()) == (["a"], "faster")


@posix_only
def test_writers_are_independent_without_lock_support(monkeypatch):
    def fail_to_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(locks.fcntl, "flock", fail_to_lock)
    with ExitStack() as stack:
        for text in ("outer", "inner"):
            stack.enter_context(atomic_write(PATH, overwrite=True)).write_text(text)
    assert (list_files("."), PATH.read_text()) == (["a"], "outer")


@posix_only
def test_interrupt_while_locking_leaves_no_file(monkeypatch):
    def interrupt_once(*_):
        patch.undo()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(locks.fcntl, "flock", interrupt_once)
        with pytest.raises(KeyboardInterrupt), atomic_write(PATH, overwrite=True):
            pass
    assert list_files(".") == []


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o775])
def test_replacement_keeps_mode_and_is_private_until_then(mode):
    PATH.touch()
    PATH.chmod(mode)
    os.utime(PATH, (1, 1))
    with atomic_write(PATH, overwrite=True):
        assert all(path.stat().st_mode & 0o077 == 0 for path in Path().glob(".*"))
    assert stat.S_IMODE(PATH.stat().st_mode) == mode and PATH.stat().st_mtime > 1


@posix_only
def test_new_file_follows_umask():
    Path("expected").touch()
    with atomic_write(PATH, overwrite=False):
        pass
    assert PATH.stat().st_mode == Path("expected").stat().st_mode


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("can_chown", [True, False])
def test_replacement_keeps_owner_or_drops_group_access(can_chown, monkeypatch):
    def deny(*_):
        raise PermissionError

    PATH.touch()
    PATH.chmod(0o664)
    os.chown(PATH, 1234, 5678)
    if not can_chown:
        monkeypatch.setattr(files.os, "chown", deny)
    with atomic_write(PATH, overwrite=True):
        pass
    status = PATH.stat()
    expected = (1234, 5678, 0o664) if can_chown else (0, os.getegid(), 0o644)
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == expected


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_generic_write_error_on_full_disk_becomes_enospc():
    with pytest.raises(OSError, match="No space left"), atomic_write(PATH, overwrite=True) as temporary_path:
        temporary_path.unlink()
        temporary_path.symlink_to("/dev/full")
        raise RuntimeError("write error")
    assert list(Path().iterdir()) == []


@posix_only
def test_parent_that_is_a_file_is_reported_as_not_a_directory():
    Path("a").touch()
    with pytest.raises(NotADirectoryError, match="a/b"), atomic_write(Path("a/b"), overwrite=False):
        pass
