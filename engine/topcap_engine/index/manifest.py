"""The manifest: an index's settings, datasets and revision."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from topcap_engine.common.errors import StoreError
from topcap_engine.encoders.registry import ENCODERS

# Format 1 lacks the keys that `from_bytes` has defaults for. Before 3, caption vectors were int8.
FORMAT_VERSION = 3
CORRECTIONS_DATASET_ID = "corrections"  # of the photos that were uploaded with a correction
# A stored name always means the same vectors, so an index keeps the encoder that built it.
_STORED_ENCODER_NAMES = {name: name for name in ENCODERS} | {
    "siglip": "siglip-merged",
    "siglip-full": "siglip",
}
_ENCODERS_BY_STORED_NAME = {stored: name for name, stored in _STORED_ENCODER_NAMES.items()}


class Preset(StrEnum):
    """The captioning method of an index."""

    DEFAULT = "default"
    PAPER = "paper"


@dataclass(frozen=True)
class DatasetSource:
    """A dataset in the index."""

    id: str
    origin: str  # the directory or caption file that it was last indexed from
    root: str  # the directory that its photos' paths are relative to
    split: str | None
    # The other arguments of `build_index` that selected its photos and captions.
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return f"{self.origin} ({self.split})" if self.split else self.origin

    def to_json(self) -> dict[str, Any]:
        """Return its entry in the manifest and in `topcap info --json`."""
        return {
            "id": self.id,
            "origin": self.origin,
            "root": self.root,
            "split": self.split,
            "options": dict(self.options),
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """Parse the result of `to_json`."""
        return cls(
            id=_get_value(entry, "id", str),
            origin=_get_value(entry, "origin", str),
            root=_get_value(entry, "root", str),
            split=entry["split"] and _get_value(entry, "split", str),
            options=dict(entry.get("options", {})),
        )


@dataclass(frozen=True)
class Manifest:
    """An index's settings and state."""

    encoder: str  # a key of ENCODERS
    preset: str
    datasets: tuple[DatasetSource, ...] = ()
    changes_since_fit: int = 0  # photos added, edited or removed
    revision: str = ""  # changes with every commit and every fit
    committed_photo_count: int = 0  # detects a truncated shard; 0 while writes are uncommitted
    format_version: int = FORMAT_VERSION  # that it was stored with
    is_searchable: bool = True  # whether every photo has the fields that filters and words need

    def to_bytes(self) -> bytes:
        """Serialize it in the current format."""
        document = {
            "format": FORMAT_VERSION,
            "encoder": _STORED_ENCODER_NAMES[self.encoder],
            "preset": self.preset,
            "sources": [dataset.to_json() for dataset in self.datasets],
            "changes_since_fit": self.changes_since_fit,
            "revision": self.revision,
            "photos": self.committed_photo_count,
            "searchable": self.is_searchable,
        }
        return json.dumps(document, indent=2).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse a manifest of any format up to the current one."""
        document = {"changes_since_fit": 0, "revision": "", "photos": 0} | json.loads(content)
        if _get_value(document, "format", int) > FORMAT_VERSION:
            raise StoreError(
                f"The index has format {document['format']}, and this topcap reads up to format "
                f"{FORMAT_VERSION}. Upgrade topcap."
            )
        if _get_value(document, "encoder", str) not in _ENCODERS_BY_STORED_NAME:
            raise StoreError(
                f"The index needs the encoder '{document['encoder']}', which this topcap lacks. "
                "Upgrade topcap, or run `build_index(replace=True)`."
            )
        return cls(
            encoder=_ENCODERS_BY_STORED_NAME[document["encoder"]],
            preset=Preset(document["preset"]).value,
            datasets=tuple(map(DatasetSource.from_json, _get_value(document, "sources", list))),
            changes_since_fit=_get_value(document, "changes_since_fit", int),
            revision=_get_value(document, "revision", str),
            committed_photo_count=_get_value(document, "photos", int),
            format_version=document["format"],
            is_searchable=bool(document.get("searchable")),
        )


def _get_value[Value](document: Mapping[str, Any], key: str, expected_type: type[Value]) -> Value:
    if key not in document:
        raise ValueError(f"the manifest has no '{key}'")
    if not isinstance(value := document[key], expected_type):
        raise TypeError(
            f"the manifest's '{key}' must be of type {expected_type.__name__}, "
            f"got {type(value).__name__}"
        )
    return value
