"""The entry point that writes a bundle: everything that captioning needs, in one file."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from topcap_engine.common.errors import InvalidArgumentError, require_extra
from topcap_engine.common.files import write_atomically
from topcap_engine.common.garbage_collection import pause_garbage_collection
from topcap_engine.common.progress import logger
from topcap_engine.encoders.registry import PretrainedModelSpec, get_backbone_spec
from topcap_engine.encoders.runtime import get_model_cache_directory
from topcap_engine.generation.model import DecoderModel
from topcap_engine.generation.serialization import STARTER
from topcap_engine.index.bundle import Bundle, resolve_output_path
from topcap_engine.index.index import Index, Location

# In an encoder's cache directory. Change it when `serialize_encoder` writes a different graph.
CACHED_GRAPH_FILENAME = "bundle-1.onnx"


def export(
    out: str | os.PathLike[str] | None = None,
    *,
    model: str | Path | None = None,
    index: Location = None,
    with_index: bool = False,
) -> Path:
    """Write a bundle: a model with its encoder, which captions photos with no download.

    Args:
        out: The path of the bundle, or None for `bundle.zip`.
        model: "starter" or a model file. None selects the index's decoder.
        index: The index's directory or URL, or None for the default index. It is opened only if
            `model` is None or `with_index` is true.
        with_index: Whether to include the index, which then needs no decoder.

    Returns:
        The path of the bundle.

    Raises:
        InvalidArgumentError: `out` cannot be written, or the index has no decoder to bundle.
        ModelError: `model` cannot be loaded, or reads another encoder than the index's.
        StoreError: The index is missing or corrupted, or a writer holds its lock.
    """
    output_path = resolve_output_path(out, "bundle.zip")
    bundle = Bundle.read(model, with_index=False) if model else Bundle(None)
    if bundle.model and not with_index:
        encoder_name = bundle.model.encoder
    else:
        with Index.open(index) as source_index:
            encoder_name = source_index.manifest.encoder
            if with_index:
                if bundle.model:
                    bundle.model.require_encoder(
                        source_index.encoder.name, "Omit `with_index=True`."
                    )
                bundle = replace(bundle, index_location=source_index.location)
            else:
                bundle = Bundle(_load_standalone_decoder(source_index))
    if not bundle.encoder_graph:
        bundle = replace(bundle, encoder_graph=_load_encoder_graph(encoder_name))
    bundle.write(output_path)
    return output_path


def _load_standalone_decoder(index: Index) -> DecoderModel:
    if decoder := index.artifacts.load_decoder():
        with require_extra("Exporting"):
            from topcap_training.export.standalone import make_standalone

        return make_standalone(decoder, index)
    raise InvalidArgumentError(
        f"The index at {index.location} has no decoder. Run `train()` first, or use "
        f"`with_index=True` or `model='{STARTER}'`."
    )


def _load_encoder_graph(name: str) -> bytes:
    """Return an encoder's ONNX graph from the model cache. Only the first call needs torch."""
    backbone = get_backbone_spec(name)
    assert isinstance(backbone.photo, PretrainedModelSpec)
    path = get_model_cache_directory(backbone.photo) / CACHED_GRAPH_FILENAME
    if path.exists():
        return path.read_bytes()
    with require_extra("Exporting"), pause_garbage_collection:
        from topcap_engine.encoders.torch_modules import load_module
        from topcap_training.export.onnx_graphs import serialize_encoder

        logger.info("Exporting the %s encoder. This happens once.", name)
        graph = serialize_encoder(load_module(backbone.photo), backbone.image_size)
    with suppress(OSError):  # the cache may be read-only or full
        write_atomically(path, graph)
    return graph
