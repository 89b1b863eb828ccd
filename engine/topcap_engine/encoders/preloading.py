"""Load the default photo encoder in the background, before a short job knows that it needs it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from topcap_engine.encoders.devices import MIN_MULTI_STREAM_PHOTOS
from topcap_engine.encoders.encoder_cache import get_encoder_cache
from topcap_engine.encoders.registry import DEFAULT_ENCODER, ENCODERS
from topcap_engine.encoders.runtime import is_built


@contextmanager
def preload_default_encoder(photo_count: int) -> Iterator[None]:
    """Keep the encoder in the process's cache for the block, which can import modules meanwhile.

    OpenVINO releases the GIL while it loads. Nothing is downloaded or built, since the job may use
    another encoder. An error is discarded, and recurs if the job does use this one.
    """
    spec, cache = ENCODERS[DEFAULT_ENCODER], get_encoder_cache()
    with ThreadPoolExecutor(max_workers=1) as executor:
        if photo_count < MIN_MULTI_STREAM_PHOTOS and is_built(spec.photo):
            executor.submit(cache.get_photo_encoder, spec)
        yield
