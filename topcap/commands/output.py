"""Format and print results."""

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from topcap_engine.common.plurals import format_count

if TYPE_CHECKING:
    from topcap_formats.writers.destination import WritingReport

# The surrogates stand for the undecodable bytes of a filename.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def print_json(fields: Mapping[str, Any]) -> None:
    """Print one JSON object on one line."""
    print(json.dumps(fields), flush=True)


def escape_control_characters(value: object) -> str:
    """Return `str(value)` with its control characters and undecodable bytes as escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(value))


def format_usage_hint(model_path: object) -> str:
    """Return the sentence that shows how to caption with a model or a bundle."""
    return f"Use it with: topcap caption PHOTO --model {escape_control_characters(model_path)}"


def format_writing_summary(report: WritingReport, *, embed: bool) -> str:
    """Return the counts of a report, each with the option that changes it."""
    destination = report.out or ("the photos" if embed else "sidecars")
    written = format_count(report.written, "caption")
    sentences = [f"Wrote {written} to {escape_control_characters(destination)}."]
    if report.kept_human:
        kept = format_count(report.kept_human, "caption by a person", "captions by people")
        sentences.append(f"Kept {kept}.")
    if machine_count := report.kept - report.kept_human:
        kept = format_count(machine_count, "machine caption")
        sentences.append(f"Kept {kept}: --overwrite renews machine captions.")
    if report.withheld:
        withheld = format_count(report.withheld, "low-confidence caption")
        sentences.append(f"Withheld {withheld}: --min-confidence 0 writes every caption.")
    return " ".join(sentences)
