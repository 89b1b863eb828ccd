"""Distill SigLIP's text encoder into a `WordEncoder`, by ridge regression."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from safetensors import safe_open
from scipy import sparse
from scipy.linalg import solve

from topcap_engine.common.arrays import Floats, normalize_rows
from topcap_engine.encoders.caption_tokenizer import CaptionTokenizer
from topcap_engine.encoders.downloads import download_model
from topcap_engine.encoders.registry import PretrainedModelSpec
from topcap_engine.encoders.template import CHECKPOINT_FILENAME
from topcap_engine.encoders.word_encoder import WordEncoder, find_word_rows
from topcap_engine.text.tokens import tokenize

VOCABULARY_SIZE = 7000
RANK = 160
RIDGE_PENALTY = 0.4
TOKEN_EMBEDDING_TENSOR = "text_model.embeddings.token_embedding.weight"


def select_vocabulary(captions: Sequence[str]) -> list[str]:
    """Return the most frequent words."""
    counts = Counter(word for caption in captions for word in tokenize(caption))
    return [word for word, _ in counts.most_common(VOCABULARY_SIZE)]


def load_word_features(spec: PretrainedModelSpec, words: Sequence[str]) -> Floats:
    """Return the normalized sum of the teacher's input embeddings of each word's tokens."""
    with safe_open(download_model(spec) / CHECKPOINT_FILENAME, "numpy") as checkpoint:
        embeddings = checkpoint.get_tensor(TOKEN_EMBEDDING_TENSOR)
    embeddings = embeddings - embeddings.mean(axis=0)
    tokenizer = CaptionTokenizer(spec)
    return normalize_rows(np.stack([embeddings[tokenizer.split_text(w)].sum(0) for w in words]))


def fit_word_encoder(
    words: Sequence[str], word_features: Floats, teacher_vectors: Mapping[str, Floats]
) -> WordEncoder:
    """Regress the teacher's vector of each caption on its words.

    A word's vector is a term of its own plus a linear function of its `word_features`, so a word
    that is in none of the captions gets a vector too.
    """
    word_ids = {word: row for row, word in enumerate(words)}
    occurrences = sparse.lil_array((len(teacher_vectors), len(words)), dtype=np.float32)
    for caption_index, caption in enumerate(teacher_vectors):
        rows, weight = find_word_rows(caption, word_ids)
        occurrences[caption_index, rows] = weight
    inputs, targets = occurrences.tocsr(), np.stack(list(teacher_vectors.values()))
    mean = targets.mean(axis=0)

    # The dual form, in which the two terms are the two parts of the kernel.
    features = inputs @ word_features
    kernel = (inputs @ inputs.T).toarray() + features @ features.T
    kernel[np.diag_indices_from(kernel)] += RIDGE_PENALTY
    dual_weights = solve(kernel, targets - mean, assume_a="pos", overwrite_a=True)
    word_vectors = inputs.T @ dual_weights + word_features @ (features.T @ dual_weights)
    projection = np.linalg.svd(inputs @ word_vectors, full_matrices=False).Vh[:RANK]
    return WordEncoder(word_ids, word_vectors @ projection.T, projection, mean)
