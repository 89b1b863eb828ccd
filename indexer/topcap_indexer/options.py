"""The options of an indexing run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from topcap_engine.captioning.presets import PAPER_ENCODER
from topcap_engine.common.errors import InvalidArgumentError, parse_choice
from topcap_engine.encoders.registry import DEFAULT_ENCODER, get_encoder_spec
from topcap_engine.index.index import Index
from topcap_engine.index.manifest import Manifest, Preset


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The arguments of `build_index` that an index stores with a dataset, to refresh it later."""

    photo_column: str | None = None
    caption_column: str | None = None
    exclude: tuple[str, ...] = ()
    captioned_only: bool = False
    limit: int | None = None

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InvalidArgumentError(f"`limit` must be at least 1, got {self.limit}.")

    def to_json(self) -> dict[str, Any]:
        """Return the `options` of a dataset in the manifest."""
        return {
            "photo_column": self.photo_column,
            "caption_column": self.caption_column,
            "exclude": list(self.exclude),
            "captioned_only": self.captioned_only,
            "limit": self.limit,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """Parse the result of `to_json`, which is empty for a dataset of an earlier release."""
        return cls(
            photo_column=entry.get("photo_column"),
            caption_column=entry.get("caption_column"),
            exclude=tuple(entry.get("exclude", ())),
            captioned_only=entry.get("captioned_only", False),
            limit=entry.get("limit"),
        )


@dataclass(frozen=True, kw_only=True)
class IndexOptions:
    """The other validated arguments of `build_index`, which documents them."""

    encoder: str | None
    preset: str | None
    part: str | None
    add: bool
    replace: bool
    refit: bool
    prune: bool
    force: bool
    strict: bool
    shards: int | None
    replicas: int | None
    device: str

    def __post_init__(self) -> None:
        if self.add and self.replace:
            raise InvalidArgumentError("Use `add=True` or `replace=True`, not both.")
        if self.part and self.replace:
            raise InvalidArgumentError(
                "With `replace=True`, each `part` would discard the others. Use a new index."
            )
        self.build_manifest()

    def build_manifest(self) -> Manifest:
        """Return the settings of a new index."""
        preset = parse_choice(Preset, self.preset or Preset.DEFAULT, "preset")
        if preset is Preset.PAPER and self.encoder not in (None, PAPER_ENCODER):
            raise InvalidArgumentError(
                f"`preset='paper'` uses the {PAPER_ENCODER} encoder, not {self.encoder}."
            )
        encoder = self.encoder or (PAPER_ENCODER if preset is Preset.PAPER else DEFAULT_ENCODER)
        get_encoder_spec(encoder)  # rejects an unknown name
        return Manifest(encoder, preset.value)

    def check_compatibility(self, index: Index) -> None:
        """Raise an `InvalidArgumentError` if an existing index has another encoder or preset."""
        # "siglip" also names the vector space of a "siglip-full" index, which keeps its encoder.
        encoder = None if self.encoder == index.encoder.name else self.encoder
        for parameter, requested, stored in (
            ("encoder", encoder, index.manifest.encoder),
            ("preset", self.preset, index.manifest.preset),
        ):
            if requested not in (None, stored):
                raise InvalidArgumentError(
                    f"The index at {index.location} was built with the {parameter} '{stored}', not "
                    f"'{requested}'. Use `replace=True` to rebuild it, or `index` to build another."
                )
