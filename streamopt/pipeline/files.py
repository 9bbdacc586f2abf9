"""Checkpoint files: an uncompressed ZIP of one JSON document and its `.npy` arrays."""

import contextlib
import glob
import io
import json
import math
import os
import shutil
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.lib import format as npy

from streamopt.core.snapshot import Snapshot
from streamopt.pipeline.encoding import Decoder, Encoder, Refused
from streamopt.support.arrays import Array

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT = "streamopt checkpoint"
VERSION = 2
"""Records read every earlier version through their `migrated`."""

_DOCUMENT = "snapshot.json"

_PAUSES = (0.01, 0.1, 0.4, 1.0)
"""Seconds between tries: Windows refuses to replace a file while a reader has it open."""

_LONGEST_HEADER = 2**22
"""Characters in the description of an array's fields. Parsing many more is not safe."""


def save(snapshot: Snapshot, path: FilePath, allow_pickle: bool = False) -> None:
    """Write `snapshot` to `path`, synced to disk. If this fails, an earlier file stays whole.

    Args:
        snapshot: Any snapshot.
        path: The file. Its folder is made if need be.
        allow_pickle: Pickle a user's object that is not plain data, where it would be refused.
    """
    if not isinstance(snapshot, Snapshot):
        raise TypeError(f"save takes a snapshot and then a path, not {snapshot!r}")
    target = resolved(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, partial)
            write(snapshot, file, allow_pickle)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, target)
    except ValueError as error:
        # Interrupted at the wrong moment, zipfile raises an error of its own in place of Ctrl-C.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise
    finally:
        partial.unlink(missing_ok=True)
    # The new name lasts only once its folder is synced, which some systems cannot do.
    with contextlib.suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replace(partial: Path, target: Path) -> None:
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return os.replace(partial, target)
        time.sleep(pause)
    return os.replace(partial, target)


def load(path: FilePath, allow_pickle: bool = False) -> Any:
    """Read a checkpoint of this release or an earlier one.

    Args:
        path: The file.
        allow_pickle: Let a user's pickled objects load. Without it, no code from the file runs.

    Returns:
        The snapshot.

    Raises:
        ValueError: If the file is damaged, foreign or of a newer format.
    """
    with resolved(path).open("rb") as file:
        try:
            return read(file, allow_pickle)
        except Refused as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
        except Exception as error:  # A damaged file can fail in any layer that parses it.
            raise ValueError(
                f"cannot load {os.fspath(path)}: it is truncated, damaged or not a {FORMAT} "
                f"({type(error).__name__}: {error!s:.200})"
            ) from error


def resolved(path: FilePath) -> Path:
    return Path(path).expanduser().resolve()


@contextlib.contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Keep other processes and threads from checkpointing to `target`. A kill frees the lock."""
    import filelock

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(
            f"another job is checkpointing to {target}: stop it, or choose another path"
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with contextlib.suppress(OSError):  # Windows removes it on release.
                os.unlink(lock.lock_file)
        lock.release()


def remove_partial_files(target: Path) -> None:
    """Delete what a process that was killed in mid-write left beside `target`."""
    for partial in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.partial"):
        partial.unlink(missing_ok=True)


def write(snapshot: Snapshot, file: IO[bytes], allow_pickle: bool) -> None:
    import zipfile

    encoder = Encoder(allow_pickle)
    document = {"format": FORMAT, "version": VERSION, "snapshot": encoder.encode(snapshot)}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for index, array in enumerate(encoder.arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                _write_array(member, array)


def read(file: IO[bytes], allow_pickle: bool) -> Snapshot:
    import zipfile

    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        # Nothing is compressed, so loading never takes much more memory than the file's size.
        claimed = sum(max(each.file_size, each.compress_size) for each in archive.infolist())
        if claimed > size or any(each.compress_type for each in archive.infolist()):
            raise ValueError(f"it is compressed, or claims {claimed} bytes in a file of {size}")
        document = json.loads(archive.read(_DOCUMENT))
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if (version := document["version"]) not in range(1, VERSION + 1):
            raise Refused(
                f"it has format version {version!r}, and this release reads "
                f"up to {VERSION}: upgrade to a newer streamopt"
            )
        decoder = Decoder(lambda index: _array(archive.read(f"{index}.npy")), allow_pickle, version)
        snapshot = decoder.decode(document["snapshot"])
    if not isinstance(snapshot, Snapshot):
        raise ValueError("it holds no snapshot")
    return snapshot


def _write_array(file: IO[bytes], array: Array) -> None:
    if array.dtype.names and 4 * len(str(array.dtype.descr)) > _LONGEST_HEADER:
        raise ValueError(f"an array with {len(array.dtype.names)} fields has too many to save")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Stored array in format")  # About NumPy before 1.17.
        np.save(file, array, allow_pickle=False)


def _array(content: bytes) -> Array:
    """The array in an `.npy` file, whose header is checked before anything is allocated."""
    file = io.BytesIO(content)
    # Version 3 differs from 2 only in the encoding of field names, which have no bearing on size.
    is_short = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
    shape, _, dtype = read_header(file, max_header_size=_LONGEST_HEADER)
    if math.prod(shape) * max(dtype.itemsize, 1) > len(content):
        raise ValueError(f"an array claims the size {shape}, but has {len(content)} bytes")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False, max_header_size=_LONGEST_HEADER)
