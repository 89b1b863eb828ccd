"""An open index, and the rule by which its readers stay current.

Everything derived from an index is cached under its revision, with `Index.get_cached`. A reader
calls `Index.refresh` at the start of a request, which drops that cache if a writer has committed.
"""

import os
import threading
from collections.abc import Callable, Collection, Hashable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

from topcap_engine.common.array_cache import ArrayCache, NamedArrays
from topcap_engine.common.errors import IndexCorruptedError, NoIndexError, StoreError
from topcap_engine.common.files import compute_fingerprint
from topcap_engine.common.plurals import format_count
from topcap_engine.encoders.registry import get_encoder_spec
from topcap_engine.index.artifacts import MANIFEST_FILENAME, MODELS_FILENAME, ArtifactStore
from topcap_engine.index.correction_files import CorrectionFiles
from topcap_engine.index.manifest import CORRECTIONS_DATASET_ID, FORMAT_VERSION, Manifest
from topcap_engine.index.photo_repository import PhotoRepository
from topcap_engine.index.records import PhotoFile
from topcap_engine.index.verb_repository import VerbRepository
from topcap_engine.models.index_models import IndexModels
from topcap_engine.store.base import Store
from topcap_engine.store.factory import open_store

type Location = str | os.PathLike[str] | None

# By process id, since an open shard does not survive a fork, and by location.
_shared_indexes: WeakValueDictionary[tuple[int, str], Index] = WeakValueDictionary()
_sharing_lock = threading.RLock()


class Index:
    """Read access to an index. It is thread-safe, and a process has one for each location.

    Its store is private to this package. `open_writer` gives write access.

    Attributes:
        location: Its directory or URL.
        manifest: Its settings, datasets and revision.
        encoder: The encoder of its vectors.
        photos: Its photos.
        verbs: Its verb table.
        artifacts: Its fitted models, decoder and other documents.
        correction_files: The backups of its corrections, and the photos uploaded with them.
    """

    manifest: Manifest

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.location = store.location
        self._lock = threading.RLock()
        self._reference_count = 1
        self._needs_checksums = False
        self._bind(store, manifest)

    @classmethod
    def open(cls, location: Location) -> Index:
        """Open the index at `location`, or the default index. The caller must close it."""
        store = open_store(location)
        index = open_shared_index(store)
        if index is None:
            raise create_missing_index_error(store)
        try:
            index._check_photo_count()
        except BaseException:
            index.close()
            raise
        return index

    @classmethod
    def open_if_exists(cls, location: Location) -> Index | None:
        """Open an index, or return None if the default one is absent. A named one must exist."""
        try:
            return cls.open(location)
        except NoIndexError:
            if location:
                raise
            return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop one reference. The last one releases the store's locks and the cached data."""
        with _sharing_lock:
            self._reference_count -= 1
            if self._reference_count > 0:
                return
            if _shared_indexes.get(key := (os.getpid(), self.location)) is self:
                del _shared_indexes[key]
        for cache in self._caches.values():
            cache.clear()
        self._store.close()
        if self._needs_checksums:  # it reloads the shards, which is too slow for each correction
            self._store.write_checksums()

    @property
    def models(self) -> IndexModels:
        """Its fitted models."""
        return self.get_cached("models", self._load_models, reads_captions=False)

    @property
    def cache_directory(self) -> Path:
        """A local directory for derived data, which is deleted with this generation."""
        return self._store.cache_directory

    def refresh(self) -> None:
        """Move to the latest revision."""
        self._reload(self._store.get_current_generation())

    def get_cached[Value](
        self, key: Hashable, compute: Callable[[], Value], *, reads_captions: bool = True
    ) -> Value:
        """Return the result of `compute`, which runs once for each key and revision.

        Without `reads_captions`, the result outlasts this process's `IndexWriter.update_captions`.
        """
        with self._lock:
            cache = self._caches[reads_captions]
            key_lock = self._key_locks.setdefault(key, threading.Lock())
        with key_lock:  # a slow computation does not block the other keys
            if key not in cache:
                cache[key] = compute()
            return cache[key]

    def get_cached_arrays(
        self,
        name: str,
        array_names: Collection[str],
        compute: Callable[[ArrayCache], NamedArrays],
        *,
        reads_captions: bool = True,
    ) -> NamedArrays:
        """Return arrays as `get_cached` does, and keep them on disk for later processes.

        `compute` takes the cache of `name`, which may hold the arrays of an earlier revision.
        """

        def load_or_compute() -> NamedArrays:
            cache = ArrayCache(self.cache_directory / name)
            key = f"revision-{compute_fingerprint(self.manifest.revision)}"
            arrays = cache.load_or_compute(key, array_names, lambda: compute(cache))
            cache.retain_only(key)
            return arrays

        return self.get_cached(("arrays", name), load_or_compute, reads_captions=reads_captions)

    def resolve_path(self, file: PhotoFile) -> Path:
        """Return the path that a photo had when its dataset was last indexed."""
        upload_path = self.correction_files.directory / file.path  # it moves with the index
        if file.dataset_id == CORRECTIONS_DATASET_ID and upload_path.exists():
            return upload_path
        datasets = self.manifest.datasets
        if all(dataset.id != file.dataset_id for dataset in datasets):  # a writer is adding it
            datasets = (self.artifacts.load_manifest() or self.manifest).datasets
        return Path(next(d.root for d in datasets if d.id == file.dataset_id), file.path)

    def block_writers(self) -> AbstractContextManager[None]:
        """Return a context in which no writer can start, for a reader of the whole index."""
        return self._store.block_writers()

    def _reload(self, store: Store) -> bool:
        """Adopt the manifest in `store`, and return whether it has one."""
        with self._lock:
            manifest = ArtifactStore(store).load_manifest()
            if manifest is None:
                return False
            is_same_generation = store.cache_directory == self._store.cache_directory
            if is_same_generation and manifest.revision == self.manifest.revision:
                self.manifest = manifest
            else:
                self._store.close()
                self._bind(store, manifest)
            return True

    def _save_manifest(self, manifest: Manifest, *, is_captions_only: bool) -> None:
        """Write and adopt a manifest. The shards stay open, since this process wrote to them."""
        with self._lock:
            self._store.write(MANIFEST_FILENAME, manifest.to_bytes())
            if manifest.revision != self.manifest.revision:
                retained_cache = self._caches[False] if is_captions_only else {}
                self._bind(self._store, manifest)
                self._caches[False] = retained_cache
            self.manifest = replace(manifest, format_version=FORMAT_VERSION)

    def _bind(self, store: Store, manifest: Manifest) -> None:
        self._store = store
        self._caches: dict[bool, dict[Hashable, Any]] = {True: {}, False: {}}  # by `reads_captions`
        self._key_locks: dict[Hashable, threading.Lock] = {}
        self.manifest = manifest
        self.encoder = get_encoder_spec(manifest.encoder)
        self.photos = PhotoRepository(store)
        self.verbs = VerbRepository(store)
        self.artifacts = ArtifactStore(store)
        self.correction_files = CorrectionFiles(store.corrections_directory)

    def _load_models(self) -> IndexModels:
        models = self.artifacts.load_models()
        if models is None:
            cause = f"its {MODELS_FILENAME} is missing"
            raise IndexCorruptedError(self.location, cause, needs_refit=True)
        dimension = models.object_classifier.weights.shape[1]
        if dimension != self.encoder.dimension:
            raise IndexCorruptedError(
                self.location,
                f"its models have {dimension} dimensions, and its encoder, {self.encoder.name}, "
                f"has {self.encoder.dimension}",
            )
        return models

    def _check_photo_count(self) -> None:
        photo_count = self.photos.count()
        if photo_count < self.manifest.committed_photo_count:
            self.refresh()  # a writer may have started to remove photos
            if (missing_count := self.manifest.committed_photo_count - self.photos.count()) > 0:
                cause = format_count(missing_count, "photo is missing", "photos are missing")
                raise IndexCorruptedError(self.location, cause)


def create_missing_index_error(store: Store) -> StoreError:
    """Return the error for a store that has no published generation."""
    if ArtifactStore(store.get_next_generation()).load_manifest():
        return StoreError(
            f"The index at {store.location} is not finished. If `build_index()` was "
            "interrupted, run it again: it resumes."
        )
    return NoIndexError(
        f"There is no index at {store.location}. Build one with `build_index()`, "
        "or name another with `index`."
    )


def open_shared_index(store: Store) -> Index | None:
    """Return the process's `Index` of a store's current generation, or None if it is empty."""
    with _sharing_lock:
        key = os.getpid(), store.location
        if index := _shared_indexes.get(key):
            if not index._reload(store):
                return None
            index._reference_count += 1
        elif manifest := ArtifactStore(store).load_manifest():
            _shared_indexes[key] = index = Index(store, manifest)
        return index
