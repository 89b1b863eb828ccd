"""Convert a caption to the input of a text encoder."""

import numpy as np

from topcap_engine.common.arrays import Ints
from topcap_engine.common.errors import require_extra
from topcap_engine.common.files import write_atomically
from topcap_engine.encoders.downloads import download_model
from topcap_engine.encoders.registry import PretrainedModelSpec
from topcap_engine.encoders.runtime import get_model_cache_directory

MAX_TOKENS = 64  # SigLIP was trained on text padded to this length, and pools the last position
PAD_TOKEN_ID = 1
TOKENIZER_FILENAME = "tokenizer.json"

# SigLIP's output depends on its padding tokens, but only at some positions. These positions kept
# their weight when a gate for each was trained, under a sparsity penalty, to preserve the output.
# Omitting the others shortens the input by a third.
RETAINED_PADDING_POSITIONS = (
    *range(12),
    *(20, 21, 24, 25, 27, 28, 31, 32, 33, 34, 35, 36, 39, 40, 41, 42, 43, 44, 46, 47, 49, 51),
    *(53, 56, 57, 62, 63),
)


class CaptionTokenizer:
    """The tokenizer of a text encoder."""

    def __init__(self, spec: PretrainedModelSpec) -> None:
        with require_extra("Encoding captions"):
            from tokenizers import Tokenizer

        tokenizer_path = get_model_cache_directory(spec) / TOKENIZER_FILENAME
        if not tokenizer_path.exists():
            downloaded_path = download_model(spec, TOKENIZER_FILENAME) / TOKENIZER_FILENAME
            write_atomically(tokenizer_path, downloaded_path.read_bytes())
        self._tokenizer = Tokenizer.from_file(str(tokenizer_path))
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.no_padding()
        self._needs_padding = spec.architecture == "siglip-text"

    def split_text(self, text: str) -> list[int]:
        """Return the token ids of `text`, without special tokens."""
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def build_input(self, caption: str, *, full_padding: bool = False) -> Ints:
        """Return the token ids and position ids of a caption: (2, length)."""
        token_ids = self._tokenizer.encode(caption).ids
        position_ids = list(range(len(token_ids)))
        if self._needs_padding:
            positions = range(MAX_TOKENS) if full_padding else RETAINED_PADDING_POSITIONS
            position_ids += [position for position in positions if position >= len(token_ids)]
        padding = [PAD_TOKEN_ID] * (len(position_ids) - len(token_ids))
        return np.array([token_ids + padding, position_ids], np.int64)
