"""The `topcap caption` command."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

import topcap
from topcap.commands.options import (
    AsJson,
    CaptionColumn,
    Device,
    Embed,
    Exclude,
    ForceOverwrite,
    FormatName,
    IndexLocation,
    MethodName,
    ModelName,
    Overwrite,
    PhotoColumn,
    StrategyName,
    TablePath,
    Template,
)
from topcap.commands.output import escape_control_characters, format_writing_summary, print_json
from topcap_engine.common.files import compute_file_digest, get_cache_root, open_atomic
from topcap_engine.common.progress import logger, track_progress

if TYPE_CHECKING:
    from PIL.Image import Image

    from topcap import Captioner


def caption(
    paths: Annotated[list[Path], Argument(help="Photos, or directories of them.")],
    format: FormatName = None,
    out: TablePath = None,
    overwrite: Overwrite = False,
    force: ForceOverwrite = False,
    min_confidence: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="The minimum confidence of a written caption. "
            "Default: sidecars omit low-confidence captions.",
        ),
    ] = None,
    template: Template = None,
    embed: Embed = False,
    exclude: Exclude = None,
    photo_column: PhotoColumn = None,
    caption_column: CaptionColumn = None,
    index: IndexLocation = None,
    method: MethodName = None,
    model: ModelName = None,
    strategy: StrategyName = "objects",
    explain: Annotated[
        bool, Option("--explain", help="Show the objects, neighbours and runners-up.")
    ] = False,
    plot_directory: Annotated[
        Path | None,
        Option(
            "--drawings",
            help="The directory for --explain's attention plots. Default: topcap's cache.",
        ),
    ] = None,
    gist: Annotated[
        bool, Option("--gist", help="Print only objects and a verb, such as 'person riding horse'.")
    ] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Caption photos.

    Example: topcap caption holiday/ --format txt
    """
    writes_files = bool(format or out or embed)
    if not writes_files and (overwrite or force or template or min_confidence is not None):
        raise BadParameter(
            "--overwrite, --force, --template and --min-confidence require --format."
        )
    if writes_files and gist:
        raise BadParameter("--format writes whole captions. Omit --gist.")
    with (
        _preload_encoder(paths, model, device),
        topcap.Captioner(
            index, method=method, model=model, strategy=strategy, device=device
        ) as captioner,
    ):
        printer = _ResultPrinter(
            captioner,
            show_paths=len(paths) > 1 or paths[0].is_dir(),
            as_json=as_json,
            explain=explain,
            plot_directory=plot_directory,
        )
        if writes_files:
            report = topcap.write_captions(
                captioner,
                paths,
                format,
                out=out,
                overwrite=overwrite,
                force=force,
                min_confidence=min_confidence,
                template=template,
                embed=embed,
                exclude=exclude or (),
                photo_column=photo_column,
                caption_column=caption_column,
                on_result=printer.print_result,
            )
            logger.info("%s", format_writing_summary(report, embed=embed))
            has_failures = bool(report.failed)
        else:
            results: Iterable[topcap.Result | topcap.Gist | topcap.PhotoError]
            if gist:
                results = _compute_gists(captioner, paths, exclude or [])
            else:
                results = topcap.caption_files(
                    captioner,
                    paths,
                    exclude=exclude or (),
                    photo_column=photo_column,
                    caption_column=caption_column,
                )
            has_failures = False
            for result in results:
                if isinstance(result, topcap.PhotoError):
                    logger.error("Cannot read %s", result)
                    has_failures = True
                else:
                    printer.print_result(result)
    if has_failures:
        raise Exit(1)


def _preload_encoder(
    paths: list[Path], model: str | None, device: str
) -> AbstractContextManager[None]:
    """Overlap the encoder's load with the engine's imports, if the job is probably short."""
    if model not in (None, "starter") or device == "cuda" or any(map(Path.is_dir, paths)):
        return nullcontext()
    from topcap_engine.encoders.preloading import preload_default_encoder

    return preload_default_encoder(len(paths))


def _compute_gists(
    captioner: topcap.Captioner, paths: list[Path], exclude: list[str]
) -> Iterable[topcap.Gist | topcap.PhotoError]:
    from topcap_engine.common.listing import list_photos

    photos, _ = list_photos(paths, exclude)
    return track_progress(captioner.gist_many(photos), len(photos), "Captioning")


@dataclass(frozen=True)
class _ResultPrinter:
    """Prints results in the form that the options request."""

    captioner: Captioner  # `dataclass` would evaluate `topcap.Captioner`, which imports the engine
    show_paths: bool
    as_json: bool
    explain: bool
    plot_directory: Path | None

    def print_result(self, result: topcap.Result | topcap.Gist) -> None:
        path, captioner = escape_control_characters(result.path), self.captioner
        if not result.familiar:
            scope = "indexed" if captioner.has_index else "that the model knows"
            logger.warning("%s is unlike anything %s, so its caption is a guess.", path, scope)
        if self.as_json:
            print_json(result.to_json())
            return
        print(f"{path}\t{result.text}" if self.show_paths else result.text, flush=True)
        if self.explain:
            print(_format_explanation(result))
            if captioner.has_attention and result.path and isinstance(result, topcap.Result):
                plot = captioner.draw_attention(result.path, result.text)
                plot_path = _save_attention_plot(plot, result.path, self.plot_directory)
                print(f"  Attention:  {escape_control_characters(plot_path)}")


def _save_attention_plot(plot: Image, photo_path: Path, directory: Path | None) -> Path:
    """Save a plot and return its path. The digest distinguishes photos with the same filename."""
    filename = f"{photo_path.stem[:40]}-attention-{compute_file_digest(photo_path)[:8]}.png"
    plot_path = (directory or get_cache_root() / "attention") / filename
    with open_atomic(plot_path) as stream:
        plot.save(stream, "PNG")
    return plot_path


def _format_explanation(result: topcap.Result | topcap.Gist) -> str:
    objects = ", ".join(f"{item.name} {item.probability:.2f}" for item in result.objects)
    lines = [
        f"Confidence: {result.confidence:.2f}",
        f"Objects:    {objects or 'none detected'}",
        f"Verbs:      {', '.join(result.verbs) or 'none'}",
    ]
    if isinstance(result, topcap.Result):
        lines.append(f"Method:     {result.method}")
        if result.neighbours:
            lines += [f"Filter:     {' or '.join(result.filter) or 'none'}", "Neighbours:"]
        for neighbor in result.neighbours:
            lines.append(f"  {neighbor.score:.3f}  {escape_control_characters(neighbor.path)}")
            lines.append(f"         {neighbor.captions[0]}")
        lines += ["Runners-up:", *(f"  {candidate.text}" for candidate in result.runners_up)]
    return "\n".join(f"  {line}" for line in lines)
