"""Share Qdrant Edge shards between many readers and one writer, across processes.

Edge has no locking, and a reader that stays open during a write erases that write when it closes.
A shard is therefore open only under a file lock: shared for reading, exclusive for writing. Loading
is too slow to repeat for each query or batch, so a process holds a lease (the lock and its open
shards) until another process waits for the lock.
"""

import errno
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, ReadWriteLock, Timeout, lock_descriptor
from qdrant_edge import EdgeShard

from topcap_engine.common.errors import IndexCorruptedError, StoreError
from topcap_engine.common.progress import logger
from topcap_engine.store import checksums

POLL_INTERVAL_SECONDS = 0.1  # the longest time for which an idle process blocks another
LOCK_NOTICE_TIMEOUT_SECONDS = 2  # a longer wait is logged
# These say nothing about the state of an index.
_ENVIRONMENT_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EACCES, errno.EPERM, errno.EROFS)


class ShardManager:
    """Opens the shards of an index under its file locks. It is thread-safe."""

    def __init__(self, location: str, lock_directory: Path) -> None:
        self._location = location
        self._data_lock_path = lock_directory / "data"
        self._queue_lock_path = lock_directory / "turnstile"
        self._load_lock_path = lock_directory / "loading"
        self._process_id = os.getpid()
        self._thread_lock = threading.RLock()
        self._open_shards: dict[Path, EdgeShard] = {}
        # Only in memory, since a power failure can keep a file's new data and its old mtime.
        self._previous_checksums: dict[Path, dict[str, checksums.FileChecksum]] = {}
        self._lease: ExitStack | None = None
        self._is_write_lease = False

    @contextmanager
    def open_for_reading(self, directory: Path) -> Iterator[EdgeShard]:
        """Yield a shard under the shared lock."""
        with self._open_shard(directory, write=False) as shard:
            yield shard

    @contextmanager
    def open_for_writing(self, directory: Path) -> Iterator[EdgeShard]:
        """Yield a shard under the exclusive lock, and flush it afterwards."""
        with self._open_shard(directory, write=True) as shard:
            if removed_checksums := checksums.remove_checksums(directory):
                self._previous_checksums[directory] = removed_checksums
            yield shard
            shard.flush()

    def write_missing_checksums(self, directories: Sequence[Path]) -> None:
        """Write the checksums of those shards that have been modified."""
        if not any(map(checksums.needs_checksums, directories)):
            return
        with self.lock_exclusively():
            for directory in filter(checksums.needs_checksums, directories):
                # The first load after a write replays the journals, which changes the files.
                self._load_shard(directory).close()
                checksums.write_checksums(directory, self._previous_checksums.pop(directory, {}))

    @contextmanager
    def lock_exclusively(self) -> Iterator[None]:
        """Return a context in which no process has a shard open, including this one."""
        with self._thread_lock:
            self.release_lease()
            with self._acquire_data_lock(write=True):
                yield

    def release_lease(self) -> None:
        """Close the open shards, and then release the file lock."""
        if os.getpid() != self._process_id:  # after a fork, they belong to the parent
            return
        with self._thread_lock:
            lease, self._lease = self._lease, None
            self._is_write_lease = False
            self._open_shards.clear()
            if lease is not None:
                lease.close()

    @contextmanager
    def _open_shard(self, directory: Path, *, write: bool) -> Iterator[EdgeShard]:
        if os.getpid() != self._process_id:
            raise StoreError("An open index does not survive a fork. Open it in each process.")
        with self._thread_lock:
            lease = self._acquire_lease(write=write)
            if directory not in self._open_shards:
                with FileLock(self._load_lock_path):  # loading rewrites two small files
                    shard = self._load_shard(directory)
                    self._open_shards[directory] = lease.enter_context(closing(shard))
            with self._translate_edge_errors(directory):
                yield self._open_shards[directory]

    def _acquire_lease(self, *, write: bool) -> ExitStack:
        """Return the current lease if it grants this access, and otherwise a new one."""
        if self._lease is None or (write and not self._is_write_lease):
            self.release_lease()
            self._lease = self._acquire_data_lock(write=write)
            self._is_write_lease = write
            released = threading.Event()
            self._lease.callback(released.set)
            threading.Thread(
                target=self._release_on_contention, args=[released], daemon=True
            ).start()
        return self._lease

    def _acquire_data_lock(self, *, write: bool) -> ExitStack:
        """Acquire the read-write lock, and return a stack that releases it.

        A process holds the queue lock while it waits. That signals the current holders, and
        prevents later processes from starving it.
        """
        queue_lock = FileLock(self._queue_lock_path)
        with ExitStack() as stack, _acquire_with_notice(queue_lock.acquire):
            lock = ReadWriteLock(self._data_lock_path, is_singleton=False)
            stack.callback(lock.close)
            _acquire_with_notice(lock.acquire_write if write else lock.acquire_read)
            return stack.pop_all()

    def _release_on_contention(self, released: threading.Event) -> None:
        """Poll until the lease is released, and release it if another process is waiting."""
        while not released.wait(POLL_INTERVAL_SECONDS):
            with self._thread_lock:
                if not released.is_set() and self._has_waiters():
                    self.release_lease()

    def _has_waiters(self) -> bool:
        """Probe the queue lock. Unlike `FileLock`, this creates nothing in a deleted index."""
        try:
            with self._queue_lock_path.open("r+b") as file:  # closing it releases the lock
                return not lock_descriptor(file.fileno(), blocking=False)
        except OSError:
            return True

    def _load_shard(self, directory: Path) -> EdgeShard:
        if not directory.is_dir():
            raise StoreError(
                f"{directory} does not exist: the index was replaced or removed. Open it again."
            )
        if path := checksums.find_corrupted_file(directory):
            raise IndexCorruptedError(self._location, f"{path} fails checksum verification")
        with self._translate_edge_errors(directory):
            return EdgeShard.load(str(directory))

    @contextmanager
    def _translate_edge_errors(self, directory: Path) -> Iterator[None]:
        """Translate Edge's errors: a bare `Exception`, or a Rust panic, which is not even that."""
        try:
            yield
        except BaseException as error:
            if type(error) is not Exception and type(error).__name__ != "PanicException":
                raise
            cause = f"Qdrant cannot use {directory}: {error}"
            match = re.search(r"(?:os error|Os \{ code:) (\d+)", cause)
            error_number = int(match[1]) if match else None
            if error_number in (errno.ENOMEM, errno.EAGAIN):  # the second if a thread cannot start
                raise MemoryError(cause) from error
            if error_number == errno.ENOSPC or "space" in str(error):
                raise StoreError(f"{cause}\nFree some space on its disk, and try again.") from error
            if error_number in _ENVIRONMENT_ERRORS:
                raise StoreError(cause) from error
            raise IndexCorruptedError(self._location, cause) from error


def _acquire_with_notice[Result](acquire: Callable[[float], Result]) -> Result:
    """Call `acquire(timeout)` until it succeeds, and log a notice if that takes long."""
    try:
        return acquire(LOCK_NOTICE_TIMEOUT_SECONDS)
    except Timeout:
        logger.info("Waiting for another process to finish with the index.")
        return acquire(-1)
