"""The speed baseline: the published encoder in ONNX Runtime at float32, as other tools run it."""

import time
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from topcap_engine.common.arrays import Floats, normalize_rows
from topcap_engine.common.photos import decode_photo
from topcap_engine.common.telemetry import disable_telemetry
from topcap_engine.encoders.registry import FULL_SIGLIP, EncoderSpec
from topcap_engine.encoders.torch_modules import load_module
from topcap_training.export.onnx_graphs import export_encoder

with disable_telemetry():
    import onnxruntime

ONNX_BATCH_SIZE = 8


class OnnxBaseline:
    """A photo encoder that accumulates its inference time, which excludes decoding the photos."""

    def __init__(self, encoder: EncoderSpec) -> None:
        self._image_size = size = encoder.image_size
        published = FULL_SIGLIP if encoder.photo.merges_tokens else encoder
        model = export_encoder(load_module(published.photo), size, optimize=True)
        del model.graph.output[1:]  # the baseline does not need the feature grid
        with disable_telemetry():
            self._session = onnxruntime.InferenceSession(model.SerializeToString())
        warm_up_pixels = np.zeros((ONNX_BATCH_SIZE, size, size, 3), dtype=np.uint8)
        self._session.run(None, {"pixels": warm_up_pixels})
        self._photo_count = 0
        self._inference_seconds = 0.0

    @property
    def photos_per_second(self) -> float:
        """The throughput over all calls of `encode_photos`."""
        return self._photo_count / self._inference_seconds

    def encode_photos(self, photos: Sequence[Path]) -> Floats:
        """Return a unit vector for each photo: (photos, dimension)."""
        vectors = []
        for batch in batched(photos, ONNX_BATCH_SIZE):
            pixels = np.stack([decode_photo(photo, self._image_size) for photo in batch])
            start_time = time.perf_counter()
            vectors.append(self._session.run(None, {"pixels": pixels})[0])
            self._inference_seconds += time.perf_counter() - start_time
        self._photo_count += len(photos)
        return normalize_rows(np.concatenate(vectors))
