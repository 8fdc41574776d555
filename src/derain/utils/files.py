"""List files, and write them atomically."""

import errno
import hashlib
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from derain.errors import DerainError, OutputExistsError
from derain.utils.locks import try_lock
from derain.utils.paths import resolve_path

# Concurrent writers of one path each lock a numbered slot. The names are fixed, so that the files of a
# killed writer are found without listing the directory.
_SLOT_COUNT = 4
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**16


def raise_if_exists(path: Path) -> None:
    """Raise OutputExistsError if `path` exists, even as a broken symbolic link."""
    if os.path.lexists(path):
        raise OutputExistsError(f"{path}: already exists; pass --overwrite to replace it")


def get_sidecar_path(path: Path, extension: str) -> Path:
    """Return a hidden path of fixed length next to `path`, for data that belongs to it."""
    return path.with_name(f".derain-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.{extension}")


def remove_temporary_files(path: Path) -> None:
    """Remove what killed writers of `path` left. The files of running writers stay."""
    for lock_path, temporary_path in _list_slots(path):
        if os.path.lexists(lock_path) or os.path.lexists(temporary_path):
            with try_lock(lock_path) as is_locked, suppress(OSError):
                if is_locked:
                    remove_temporary_files(temporary_path)  # it may have been written atomically itself
                    temporary_path.unlink()


@contextmanager
def atomic_write(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` if the block succeeds.

    A replaced file's mode, extended attributes and, where permitted, owner and group are kept; until then
    only the owner can read the temporary file. A symbolic link is replaced, not followed.

    Raises:
        OutputExistsError: `path` exists, before or after the block, and `overwrite` is false.
        OSError: The disk is full, whatever exception the block's writer raised for that.
    """
    remove_temporary_files(path)
    if not overwrite:
        raise_if_exists(path)
    with suppress(FileExistsError):  # if the parent is a file, the next error says "Not a directory"
        path.parent.mkdir(parents=True)
    with _reserve_temporary_path(path) as temporary_path:
        try:
            temporary_path.touch(0o600 if os.path.exists(path) else 0o666, exist_ok=False)  # noqa: PTH110
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if not overwrite:
                raise_if_exists(path)
            _copy_permissions(path, temporary_path)
            temporary_path.replace(path)
        except Exception as error:
            if isinstance(error, OSError) and str(error.filename) == str(temporary_path):
                raise OSError(error.errno, error.strerror, str(path)) from None
            _raise_if_disk_full(temporary_path, path)
            raise
        finally:
            with suppress(OSError):
                temporary_path.unlink()


def _list_slots(path: Path) -> list[tuple[Path, Path]]:
    base = get_sidecar_path(path, "part")
    return [(base.with_suffix(f".{i}.lock"), base.with_suffix(f".{i}.part")) for i in range(_SLOT_COUNT)]


@contextmanager
def _reserve_temporary_path(path: Path) -> Iterator[Path]:
    for lock_path, temporary_path in _list_slots(path):
        with try_lock(lock_path) as is_locked:
            if is_locked and not os.path.lexists(temporary_path):
                yield temporary_path
                return
    yield get_sidecar_path(path, f"{secrets.token_hex(8)}.part")


def _copy_permissions(source: Path, target: Path) -> None:
    try:
        status = source.stat()
    except OSError:
        return
    if sys.platform != "win32":
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, owner, group)
    if sys.platform == "linux":
        with suppress(OSError):  # inherited from the directory; `source` may not have it
            os.removexattr(target, "system.posix_acl_access")
    with suppress(OSError):  # FAT and some network file systems have no modes
        if target.stat().st_gid == status.st_gid:
            shutil.copystat(source, target)
            os.utime(target)
        else:  # a different group gets no more access than others had
            mode = stat.S_IMODE(status.st_mode)
            target.chmod(mode & 0o707 | mode & (mode << 3) & 0o070)


def _raise_if_disk_full(temporary_path: Path, path: Path) -> None:
    """Encoders report a full disk as a generic write error, so get the errno by writing again."""
    try:
        with temporary_path.open("ab") as file:
            file.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        if error.errno in _DISK_FULL_ERRORS:
            raise OSError(error.errno, error.strerror, str(path)) from None


def _raise_listing_error(error: OSError) -> None:
    raise DerainError(f"{error.filename}: {error.strerror}")


def list_visible_files(
    directory: Path, on_error: Callable[[OSError], None] = _raise_listing_error
) -> list[str]:
    """Return sorted relative paths at any depth, excluding hidden files and `__MACOSX`.

    Symbolic links are followed, except into a cycle. `on_error` receives each unreadable directory's error.
    """
    paths: list[str] = []
    for parent, subdirectories, names in os.walk(directory, onerror=on_error, followlinks=True):
        if Path(parent) != directory and _is_link_to_ancestor(Path(parent)):
            subdirectories.clear()
            continue
        subdirectories[:] = [name for name in subdirectories if name[0] != "." and name != "__MACOSX"]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(directory).parts)
        paths += (prefix + name for name in names if not name.startswith("."))
    return sorted(paths)


def _is_link_to_ancestor(path: Path) -> bool:
    return path.is_symlink() and any(resolve_path(p).is_relative_to(resolve_path(path)) for p in path.parents)
