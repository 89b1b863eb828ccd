"""The `topcap info` command."""

import topcap
from topcap.commands.options import AsJson, IndexLocation
from topcap.commands.output import escape_control_characters, print_json
from topcap_engine.common.plurals import format_count


def info(index: IndexLocation = None, as_json: AsJson = False) -> None:
    """Show an index's contents and settings.

    Example: topcap info --index my-index
    """
    index_info = topcap.describe(index)
    if as_json:
        print_json(index_info.to_json())
        return
    decoder_summary = "none. `topcap train` makes one"
    if scores := index_info.decoder:
        decoder_summary = (
            f"CIDEr {scores.cider:.1f} on {scores.photos} validation photos, "
            f"against {scores.retrieval_cider:.1f} for retrieval"
        )
        if scores.starter_cider is not None:
            decoder_summary += f" and {scores.starter_cider:.1f} for the starter"
        decoder_summary += (
            ". It is the default" if scores.is_clear_gain else ". It is not the default"
        )
    style_summary = "not validated"
    if style := index_info.style:
        others = (
            f"{name} {cider:.1f}" for name, cider in style.cider.items() if name != style.choice
        )
        style_summary = (
            f"{style.choice}, CIDEr {style.cider[style.choice]:.1f} on {style.photos} photos, "
            f"each left out ({', '.join(others)})"
        )
    caption_summary = format_count(index_info.captions, "caption")
    if index_info.machine_captions:
        caption_summary += f" and {index_info.machine_captions} by machine"
    encoder_summary = f"{index_info.encoder}, {index_info.dimension} dimensions"
    if index_info.merges_tokens:
        encoder_summary += ", with token merging"
    rows = [
        ("Index", f"{index_info.index} (format {index_info.format})"),
        ("Photos", f"{index_info.photos}, with {caption_summary}"),
        ("Encoder", encoder_summary),
        ("Preset", index_info.preset),
        ("Style", style_summary),
        ("Decoder", decoder_summary),
        *(("Dataset", str(dataset)) for dataset in index_info.datasets),
        ("Objects", f"{len(index_info.objects)}: {', '.join(index_info.objects)}"),
    ]
    for label, value in rows:
        print(f"{label:9}{escape_control_characters(value)}")
