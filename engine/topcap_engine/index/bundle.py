"""A bundle: a model file that also holds its encoder, and optionally an archive of an index."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo, is_zipfile

from filelock import FileLock

from topcap_engine.common.errors import InvalidArgumentError
from topcap_engine.common.files import compute_fingerprint, get_cache_root, open_atomic
from topcap_engine.common.progress import logger
from topcap_engine.generation.model import DecoderModel
from topcap_engine.generation.serialization import (
    METADATA_FILENAME,
    open_model_archive,
    read_model,
    resolve_model_path,
    serialize_model,
)
from topcap_engine.index.archive import write_archive_members
from topcap_engine.index.artifacts import MANIFEST_FILENAME
from topcap_engine.index.copy import copy_index, open_snapshot
from topcap_engine.store.factory import open_store

ENCODER_FILENAME = "encoder.onnx"


@dataclass(frozen=True)
class Bundle:
    """The content of a model file: a decoder, an index or both."""

    model: DecoderModel | None
    encoder_graph: bytes | None = None  # ONNX; replaces the encoder that would be downloaded
    index_location: str | None = None

    @classmethod
    def read(cls, name: str | Path, *, with_index: bool = True) -> Self:
        """Read a bundle, a plain model file or the starter."""
        path = resolve_model_path(name)
        with open_model_archive(path, path) as archive:
            members = archive.namelist()
            has_index = with_index and f"documents/{MANIFEST_FILENAME}" in members
            has_model = METADATA_FILENAME in members or not has_index
            model = read_model(archive, path) if has_model else None
            encoder_graph = archive.read(ENCODER_FILENAME) if ENCODER_FILENAME in members else None
            listing = [(item.filename, item.file_size, item.CRC) for item in archive.infolist()]
        index_location = _unpack_index(path, compute_fingerprint(listing)) if has_index else None
        return cls(model, encoder_graph, index_location)

    def write(self, path: Path) -> None:
        """Write the bundle atomically."""
        with (
            open_snapshot(self.index_location) if self.index_location else nullcontext() as index,
            open_atomic(path) as stream,
        ):
            stream.write(serialize_model(self.model) if self.model else b"")
            with ZipFile(stream, "a", ZIP_DEFLATED, compresslevel=1) as archive:
                # Deflate saves only a tenth of quantized weights, and slows every load.
                if self.encoder_graph:
                    archive.writestr(ZipInfo(ENCODER_FILENAME), self.encoder_graph, ZIP_STORED)
                if index:
                    write_archive_members(index, archive)


def resolve_output_path(out: str | os.PathLike[str] | None, default_name: str) -> Path:
    """Return the path of a new model, after checking that writing it will work and lose nothing."""
    path = Path(out or default_name).expanduser()
    if path.exists():
        if not out:
            raise InvalidArgumentError(
                f"{path} exists. Set `out` to a new path, or to that one to replace it."
            )
        if not _is_model_file(path):
            raise InvalidArgumentError(
                f"{path} exists and is not a model. Set `out` to a new path."
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InvalidArgumentError(f"Cannot write to {path.parent}. Set `out` to another path.")
    return path


def _is_model_file(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with open_model_archive(path, path) as archive:
        return not {METADATA_FILENAME, ENCODER_FILENAME}.isdisjoint(archive.namelist())


def _unpack_index(path: Path, fingerprint: str) -> str:
    """Copy a bundle's index into the cache on first use, since Qdrant needs its own files."""
    directory = get_cache_root() / "bundles" / fingerprint
    with FileLock(directory.with_suffix(".lock")):
        if open_store(directory).read(MANIFEST_FILENAME) is None:
            logger.info("Unpacking the bundle's index. This happens once.")
            copy_index(path, directory)
    return str(directory)
