"""The `topcap index` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import topcap
from topcap.commands.options import (
    AsJson,
    CaptionColumn,
    Device,
    Exclude,
    ExtraCaptions,
    IndexLocation,
    Limit,
    PhotoColumn,
    PhotoDirectory,
    Replicas,
    Shards,
    create_choice_option,
)
from topcap.commands.output import print_json
from topcap_engine.common.plurals import format_count
from topcap_engine.encoders.registry import ENCODERS


def index(
    dataset: Annotated[
        Path | None,
        Argument(help="A dataset's directory, or its caption file. Default: all that are indexed."),
    ] = None,
    index: IndexLocation = None,
    encoder: Annotated[
        str | None, create_choice_option(*ENCODERS, help="Default for a new index: siglip.")
    ] = None,
    preset: Annotated[
        str | None,
        create_choice_option(
            "default", "paper", help="paper: the published top-object k-NN, on fc7."
        ),
    ] = None,
    split: Annotated[str | None, Option(help="train (the default), val, test or all.")] = None,
    photos: PhotoDirectory = None,
    photo_column: PhotoColumn = None,
    caption_column: CaptionColumn = None,
    exclude: Exclude = None,
    extra_captions: ExtraCaptions = None,
    limit: Limit = None,
    part: Annotated[
        str | None, Option(metavar="I/N", help="Index one of N partitions, for parallel runs.")
    ] = None,
    add: Annotated[bool, Option("--add", help="Add this dataset to an index of another.")] = False,
    replace: Annotated[
        bool, Option("--replace", help="Rebuild. The old index stays readable meanwhile.")
    ] = False,
    refit: Annotated[
        bool, Option("--refit", help="Fit the models and tag the photos again.")
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove photos that the dataset no longer has.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Let --prune remove what looks like an unmounted drive.")
    ] = False,
    captioned_only: Annotated[
        bool, Option("--captioned-only", help="Skip the photos that have no caption.")
    ] = False,
    strict: Annotated[bool, Option("--strict", help="Fail instead of skipping a photo.")] = False,
    shards: Shards = None,
    replicas: Replicas = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Build or update an index of photos, with or without captions.

    Example: topcap index coco/
    """
    report = topcap.build_index(
        dataset,
        index,
        encoder=encoder,
        preset=preset,
        split=split,
        photos=photos,
        photo_column=photo_column,
        caption_column=caption_column,
        exclude=exclude or (),
        extra_captions=extra_captions or (),
        limit=limit,
        part=part,
        add=add,
        replace=replace,
        refit=refit,
        prune=prune,
        force=force,
        captioned_only=captioned_only,
        strict=strict,
        shards=shards,
        replicas=replicas,
        device=device,
    )
    if as_json:
        print_json(report.to_json())
        return
    counts = {
        "added": report.added,
        "updated": report.updated,
        "unchanged": report.unchanged,
        "removed": report.removed,
        "captioned by machine": report.machine_captioned,
        "skipped": len(report.skipped),
    }
    summary = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
    total = format_count(report.photos, "photo")
    print(f"{total} in {report.index} ({summary}; {report.seconds:.0f} s)")
