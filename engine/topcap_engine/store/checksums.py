"""Checksums of a shard's files. Qdrant has none, and would search corrupted vectors silently.

They are removed before a shard's first write, and written when its process closes the index.
Verification reads only the files whose size or modification time has changed, so a large index
opens as quickly as a small one. Writing them likewise reads only the files that the write changed.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from topcap_engine.common.files import write_atomically
from topcap_engine.store.disk import list_data_files, updates_mtime_on_mapped_write
from topcap_engine.store.sparse_files import compute_crc32

CHECKSUMS_FILENAME = "checksums.json"
# Opening a shard touches some small files. If verification reads more than this, the shard was
# copied, and its new modification times are saved.
MAX_REREAD_BYTES = 30_000_000


class FileChecksum(NamedTuple):
    """A file's entry in `CHECKSUMS_FILENAME`, stored as a list in this order."""

    size: int
    mtime_ns: int
    crc: int


def needs_checksums(shard_directory: Path) -> bool:
    """Return whether a shard exists, and has been modified since its checksums were written."""
    return shard_directory.is_dir() and not (shard_directory / CHECKSUMS_FILENAME).exists()


def write_checksums(shard_directory: Path, previous: Mapping[str, FileChecksum]) -> None:
    """Save the checksums of a closed shard.

    Args:
        shard_directory: The shard.
        previous: The result of `remove_checksums`. A file that matches its entry is not read.
    """
    if previous and not updates_mtime_on_mapped_write(shard_directory):
        previous = {}
    checksums = {}
    for path in list_data_files(shard_directory):
        name = path.relative_to(shard_directory).as_posix()
        is_current = name in previous and _has_same_status(path, previous[name])
        checksums[name] = previous[name] if is_current else _compute_checksum(path)
    _save_checksums(shard_directory, checksums)


def remove_checksums(shard_directory: Path) -> dict[str, FileChecksum]:
    """Delete the checksums of a shard that is about to change, and return the reusable ones.

    A file that is as new as the checksums could change again within one tick of the file system's
    clock, and keep its modification time. Its entry is omitted.
    """
    checksums_path = shard_directory / CHECKSUMS_FILENAME
    if not checksums_path.exists():
        return {}
    checksums = _load_checksums(shard_directory) or {}
    saved_time_ns = checksums_path.stat().st_mtime_ns
    checksums_path.unlink()
    return {name: entry for name, entry in checksums.items() if entry.mtime_ns < saved_time_ns}


def find_corrupted_file(shard_directory: Path) -> Path | None:
    """Return a file that is missing or does not match its checksum, or None if there is none."""
    if needs_checksums(shard_directory):
        return None
    checksums = _load_checksums(shard_directory)
    if checksums is None:
        return shard_directory / CHECKSUMS_FILENAME
    reread_bytes = 0
    for name, expected in checksums.items():
        path = shard_directory / name
        if not path.is_file():
            return path
        if not _has_same_status(path, expected):
            actual = _compute_checksum(path)
            if (actual.size, actual.crc) != (expected.size, expected.crc):
                return path
            checksums[name] = actual
            reread_bytes += actual.size
    if reread_bytes > MAX_REREAD_BYTES:
        _save_checksums(shard_directory, checksums)
    return None


def _has_same_status(path: Path, checksum: FileChecksum) -> bool:
    status = path.stat()
    return (status.st_size, status.st_mtime_ns) == (checksum.size, checksum.mtime_ns)


def _load_checksums(shard_directory: Path) -> dict[str, FileChecksum] | None:
    """Return the saved checksums, or None if their file is malformed."""
    try:
        entries = json.loads((shard_directory / CHECKSUMS_FILENAME).read_bytes())
        return {name: FileChecksum(*entry) for name, entry in entries.items()}
    except ValueError, TypeError, AttributeError:
        return None


def _compute_checksum(path: Path) -> FileChecksum:
    status = path.stat()
    return FileChecksum(status.st_size, status.st_mtime_ns, compute_crc32(path))


def _save_checksums(shard_directory: Path, checksums: dict[str, FileChecksum]) -> None:
    write_atomically(shard_directory / CHECKSUMS_FILENAME, json.dumps(checksums).encode())
