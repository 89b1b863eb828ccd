"""The `topcap` command."""

import gc
import io
import logging
import sys
import warnings
from typing import Annotated

import typer

from topcap import __version__
from topcap.commands import (
    bench,
    caption,
    captions,
    copy,
    corrections,
    duplicates,
    evaluate,
    export,
    index,
    info,
    search,
    serve,
    train,
    verbs,
)
from topcap.commands.messages import rewrite_api_references
from topcap.commands.output import escape_control_characters
from topcap_engine.common.errors import TopcapError

# Allocations between collections. At Python's default, the collector repeatedly traverses a large
# dataset that has no reference cycles.
GC_THRESHOLD = 10_000

app = typer.Typer(
    help="Caption new photos in the voice of the ones you have already captioned.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(index.index)
app.command()(caption.caption)
app.command()(captions.captions)
app.command()(search.search)
app.command()(duplicates.duplicates)
app.command()(serve.serve)
app.command()(train.train)
app.command()(train.distill)
app.command()(export.export)
app.command()(verbs.verbs)
app.command()(evaluate.evaluate)
app.command()(evaluate.score)
app.command()(info.info)
app.command()(copy.copy)
app.add_typer(corrections.app, name="corrections")
app.add_typer(bench.app, name="bench")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"topcap {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


class _StderrHandler(logging.Handler):
    """Resolves `sys.stderr` for each record, because a progress bar temporarily replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        message = rewrite_api_references(record.getMessage())
        print(escape_control_characters(message), file=sys.stderr)


def main() -> None:
    """Run a command, and convert an error into a message and exit status 1."""
    gc.set_threshold(GC_THRESHOLD)
    _configure_logging()
    # Pillow warns of malformed metadata, which topcap ignores, with a line of its own source.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a caption's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="topcap")
    except (TopcapError, OSError) as error:
        lines = rewrite_api_references(f"Error: {error}").split("\n")
        sys.exit("\n".join(map(escape_control_characters, lines)))
    except MemoryError:
        sys.exit("Error: out of memory. Close other programs, or use a smaller input.")
    finally:
        # Exit without traversing every object. torch's extensions would report them as leaks.
        if "torch" not in sys.modules:
            gc.freeze()


def _configure_logging() -> None:
    logger = logging.getLogger("topcap")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
