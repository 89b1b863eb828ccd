"""The `topcap copy` command."""

from typing import Annotated

from typer import Argument, Option

import topcap
from topcap.commands.options import AsJson, Replicas, Shards
from topcap.commands.output import print_json
from topcap_engine.common.plurals import format_count


def copy(
    source: Annotated[str, Argument(help="A directory, a Qdrant URL or a .zip archive.")],
    destination: Annotated[str, Argument(help="A directory, a Qdrant URL or a .zip archive.")],
    replace: Annotated[bool, Option("--replace", help="Overwrite the destination.")] = False,
    shards: Shards = None,
    replicas: Replicas = None,
    as_json: AsJson = False,
) -> None:
    """Copy an index between a directory, a server and an archive.

    Example: topcap copy my-index backup.zip
    """
    photo_count = topcap.copy_index(
        source, destination, replace=replace, shards=shards, replicas=replicas
    )
    if as_json:
        print_json({"photos": photo_count, "destination": destination})
    else:
        print(f"{format_count(photo_count, 'photo')} in {destination}")
