"""Handle full and read-only disks, on which Qdrant Edge cannot work.

Edge writes to its directory even to read. Its files are sparse and memory-mapped, so a write to a
full disk kills the process with SIGBUS instead of raising an error.
"""

import mmap
import os
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from topcap_engine.common.errors import BusyError, StoreError
from topcap_engine.common.files import compute_fingerprint, get_cache_root
from topcap_engine.common.progress import logger
from topcap_engine.store.sparse_files import copy_sparse_file

CACHE_DIRECTORY_NAME = "cache"  # in a generation's directory
MIN_FREE_BYTES = 40_000_000  # opening both shards can allocate 30 million


def list_data_files(shard_directory: Path) -> list[Path]:
    """Return a shard's segment files, except hidden ones and the JSON that each load rewrites."""
    paths = shard_directory.glob("segments/**/[!.]*")
    return [path for path in paths if path.suffix != ".json" and path.is_file()]


def updates_mtime_on_mapped_write(directory: Path) -> bool:
    """Return whether writing to a memory-mapped file in `directory` sets its modification time.

    It does not on tmpfs, if the page was read first, nor reliably on Windows.
    """
    if os.utime not in os.supports_fd:
        return False
    try:
        with tempfile.TemporaryFile(buffering=0, prefix=".", dir=directory) as file:
            file.write(b"\0")
            os.utime(file.fileno(), (0, 0))
            initial_time_ns = os.fstat(file.fileno()).st_mtime_ns
            with mmap.mmap(file.fileno(), 0) as mapping:
                mapping[0] += 1
                mapping.flush()
            return os.fstat(file.fileno()).st_mtime_ns != initial_time_ns
    except OSError:
        return False


def has_free_space(directory: Path, byte_count: int) -> bool:
    """Return whether writing `byte_count` bytes would leave at least `MIN_FREE_BYTES` free."""
    return shutil.disk_usage(directory).free >= byte_count + MIN_FREE_BYTES


def require_free_space(directory: Path, byte_count: int) -> None:
    """Raise a `StoreError` unless there is space to write `byte_count` bytes."""
    if not has_free_space(directory, byte_count):
        raise StoreError(
            f"The disk of {directory} is full. Free some space and try again: nothing is lost."
        )


def get_unwritable_reason(directory: Path) -> str | None:
    """Return why Edge cannot write to `directory`, or None if it is writable or absent."""
    if not directory.is_dir():
        return None
    if not os.access(directory, os.W_OK):
        return "it is read-only"
    return None if has_free_space(directory, 0) else "its disk is full"


def create_cached_copy(generation_directory: Path, reason: str) -> Path:
    """Return a writable copy of a generation in the cache, creating it if it is absent or stale.

    `reason` is the result of `get_unwritable_reason`, for the log.
    """
    root = generation_directory.parent
    cache_directory = get_cache_root() / "copies" / compute_fingerprint(str(root))
    cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(cache_directory.with_suffix(".lock")):
        version = _compute_version(generation_directory)
        copy_directory = cache_directory / version
        if not copy_directory.exists():
            for stale_copy in cache_directory.iterdir():
                shutil.rmtree(stale_copy)
            require_free_space(cache_directory, 0)
            logger.info("Reading %s from a copy in %s, since %s.", root, cache_directory, reason)
            temp_directory = cache_directory / "partial"
            _copy_generation(generation_directory, temp_directory)
            if _compute_version(generation_directory) != version:
                raise BusyError(f"{root} is being written to. Try again later.")
            temp_directory.rename(copy_directory)
    return copy_directory


def _compute_version(generation_directory: Path) -> str:
    """Return a fingerprint of a generation's documents. Every writer replaces at least one."""
    documents = sorted(path for path in generation_directory.iterdir() if path.is_file())
    return compute_fingerprint(
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in documents]
    )


def _copy_generation(source: Path, destination: Path) -> None:
    """Copy the shards and documents. Unlike `shutil.copytree`, do not copy permissions."""
    for source_path in source.rglob("*"):
        relative_path = source_path.relative_to(source)
        if relative_path.parts[0] == CACHE_DIRECTORY_NAME:
            continue
        destination_path = destination / relative_path
        destination_path.parent.mkdir(parents=True, exist_ok=True)
        if source_path.is_dir():
            destination_path.mkdir(exist_ok=True)
        else:
            copy_sparse_file(source_path, destination_path)
