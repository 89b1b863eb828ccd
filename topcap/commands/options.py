"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def create_choice_option(*choices: str, help: str) -> Any:
    """Create an option that lists and completes `choices`. The Python API validates the value."""

    def complete_choice(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    return Option(metavar="|".join(choices), autocompletion=complete_choice, help=help)


DatasetPath = Annotated[Path, Argument(help="A dataset's directory, or its caption file.")]
IndexLocation = Annotated[
    str | None,
    Option(
        "--index",
        metavar="DIRECTORY|URL",
        help="The index. Default: TOPCAP_INDEX, or else the one in your data directory.",
    ),
]
PhotoDirectory = Annotated[
    Path | None, Option(help="The directory of the photos, if they are not with their captions.")
]
ExtraCaptions = Annotated[
    list[Path] | None,
    Option(help="A file or directory of captions without photos, for the verb table. Repeatable."),
]
Limit = Annotated[int | None, Option(min=1, help="Use a seeded sample of this many photos.")]
StrategyName = Annotated[
    str,
    create_choice_option(
        *("objects", "exact", "hnsw", "lsh"),
        help="Search the photos that share a top object, or all photos.",
    ),
]
MethodName = Annotated[
    str | None,
    create_choice_option("retrieve", "generate", help="Default: the one that validated higher."),
]
ModelName = Annotated[
    str | None,
    Option(metavar="starter|FILE", help="Use a model or a bundle instead of an index."),
]
Device = Annotated[
    str,
    create_choice_option(
        "auto", "cpu", "cuda", help="auto uses a GPU, if available, for large jobs."
    ),
]
Epochs = Annotated[
    int | None, Option(min=1, help="Passes over the data. Default: 6, or 3 for the fast tier.")
]
Shards = Annotated[
    int | None, Option(min=1, help="The number of shards of a new index on a server.")
]
Replicas = Annotated[
    int | None, Option(min=1, help="The number of replicas of a new index on a server.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Skip the files and directories that match. Repeatable."),
]
PhotoColumn = Annotated[
    str | None, Option(metavar="NAME", help="A table's column of photos. Default: by its header.")
]
CaptionColumn = Annotated[
    str | None, Option(metavar="NAME", help="A table's column of captions. Default: by its header.")
]

FormatName = Annotated[
    str | None,
    create_choice_option(
        *("txt", "xmp", "jsonl", "csv", "xlsx", "coco"),
        help="Write sidecars or a table. Default: by the suffix of --out.",
    ),
]
TablePath = Annotated[
    Path | None, Option(help="The table to create or fill. Default: in the photos' directory.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a machine's captions too.")]
ForceOverwrite = Annotated[
    bool, Option("--force", help="Let --overwrite replace people's captions too.")
]
Template = Annotated[
    str | None, Option(help="The text to write, such as 'ohwx, {caption}, {tags}'.")
]
Embed = Annotated[bool, Option("--embed", help="Write XMP into the photos, through ExifTool.")]
