"""Sentences as sparse n-gram matrices, which the metrics and the consensus both use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Self

import numpy as np
from numpy.typing import NDArray

from topcap_engine.common.arrays import Floats, Ints, Keys, search_sorted_keys
from topcap_engine.text.tokens import tokenize

MAX_ORDER = 4
CIDER_SIGMA = 6.0  # the standard deviation, in words, of CIDEr-D's length penalty

# Odd 64-bit multipliers that mix hashes. Stored IDF tables depend on the first.
_TOKEN_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_OCCURRENCE_MULTIPLIER = np.uint64(0xC2B2AE3D27D4EB4F)
_GROUP_MULTIPLIER = np.uint64(0x165667B19E3779F9)
_HASH_BYTES = 8


@lru_cache(maxsize=1 << 16)
def _hash_token(token: str) -> bytes:
    return blake2b(token.encode(errors="replace"), digest_size=_HASH_BYTES).digest()


@lru_cache(maxsize=1 << 16)  # photos in one directory tend to share neighbors
def _hash_caption_tokens(caption: str) -> bytes:
    return b"".join(map(_hash_token, tokenize(caption)))


def _find_run_starts(values: Keys | Ints) -> NDArray[np.bool_]:
    """Return a mask of the first value in each run of equal values."""
    is_start = np.ones(len(values), dtype=bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start


def _argsort_stable(keys: Keys) -> Ints:
    """Return `np.argsort(keys, kind="stable")`, several times faster for hashes.

    A vectorized sort orders the keys with their low bits replaced by their index. The stable sort
    that follows takes linear time, since only keys with equal high bits can be out of order.
    """
    index_mask = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = np.sort(keys & ~index_mask | np.arange(len(keys), dtype=np.uint64))
    indices = (packed & index_mask).view(np.int64)
    return indices[np.argsort(keys[indices], kind="stable")]


@dataclass(frozen=True)
class Ngrams:
    """One entry for every occurrence of a 1- to 4-gram in a list of sentences.

    The second "a dog" in a sentence has a different `feature` from the first. The clipped count
    min(a, b), which BLEU and CIDEr-D both need, is then the number of features that two
    sentences share, so a matrix product computes it.
    """

    sentence: Ints  # (entries,) the index of the sentence
    order: Ints  # (entries,) n - 1
    key: Keys  # (entries,) a hash of the tokens, in ascending order
    feature: Keys  # (entries,) a hash of the tokens and the occurrence number in the sentence
    count: Ints  # (entries,) the number of occurrences in the sentence
    lengths: Ints  # (sentences,) in tokens

    @classmethod
    def from_tokens(cls, sentences: Sequence[Sequence[str]]) -> Self:
        """Extract the n-grams of tokenized sentences."""
        return cls._from_token_hashes([b"".join(map(_hash_token, tokens)) for tokens in sentences])

    @classmethod
    def from_captions(cls, captions: Iterable[str]) -> Self:
        """Tokenize captions and extract their n-grams."""
        return cls._from_token_hashes(list(map(_hash_caption_tokens, captions)))

    @classmethod
    def _from_token_hashes(cls, sentences: Sequence[bytes]) -> Self:
        """Extract the n-grams of sentences that are concatenated token hashes."""
        lengths = np.array(list(map(len, sentences)), dtype=np.int64) // _HASH_BYTES
        token_hashes = np.frombuffer(b"".join(sentences), dtype="<u8")
        token_sentences = np.repeat(np.arange(len(sentences)), lengths)

        keys_by_order, sentences_by_order = [token_hashes], [token_sentences]
        rolling_hashes = token_hashes
        for offset in range(1, MAX_ORDER):
            rolling_hashes = rolling_hashes[:-1] * _TOKEN_MULTIPLIER + token_hashes[offset:]
            is_within_sentence = token_sentences[:-offset] == token_sentences[offset:]
            keys_by_order.append(rolling_hashes[is_within_sentence])
            sentences_by_order.append(token_sentences[offset:][is_within_sentence])
        key, sentence = np.concatenate(keys_by_order), np.concatenate(sentences_by_order)
        order = np.repeat(np.arange(MAX_ORDER), [len(keys) for keys in keys_by_order])

        # After sorting, the occurrences of one n-gram in one sentence form a run.
        permutation = _argsort_stable(key)
        key, sentence, order = key[permutation], sentence[permutation], order[permutation]
        is_run_start = _find_run_starts(key) | _find_run_starts(sentence)
        run_indices = np.cumsum(is_run_start) - 1
        occurrences = np.arange(len(key)) - np.flatnonzero(is_run_start)[run_indices]
        return cls(
            sentence=sentence,
            order=order,
            key=key,
            feature=key + occurrences.astype(np.uint64) * _OCCURRENCE_MULTIPLIER,
            count=np.bincount(run_indices)[run_indices],
            lengths=lengths,
        )

    def sum_by_order(self, values: Floats) -> Floats:
        """Sum `values` (entries,) by sentence and order, into (sentences, 4)."""
        bins = self.sentence * MAX_ORDER + self.order
        sums = np.bincount(bins, values, minlength=len(self.lengths) * MAX_ORDER)
        return sums.reshape(-1, MAX_ORDER).astype(np.float64)

    def find_shared_entries(self) -> Ints:
        """Return the indices of the entries whose n-gram occurs more than once in total."""
        is_repeat = ~_find_run_starts(self.key)
        return np.flatnonzero(is_repeat | np.roll(is_repeat, -1))

    def count_by_order(self) -> Ints:
        """Return the number of n-grams of each order in each sentence: (sentences, 4)."""
        return np.maximum(self.lengths[:, None] - np.arange(MAX_ORDER), 0)

    def compute_grouped_features(self, groups: Ints) -> Keys:
        """Return features that match only within a group. `groups` has an id for each sentence."""
        return self.feature + groups[self.sentence].astype(np.uint64) * _GROUP_MULTIPLIER


@dataclass(frozen=True)
class IdfTable:
    """Inverse document frequencies of n-grams, where a document is all the captions of a photo."""

    keys: Keys  # sorted; omits frequency 1, which has the same IDF as an unseen n-gram
    frequencies: Ints  # the number of photos whose captions contain each n-gram
    photo_count: int

    @classmethod
    def from_ngrams(cls, ngrams: Ngrams, photo_indices: Ints) -> Self:
        """Count the document frequencies. `photo_indices` has the photo of each sentence."""
        return cls.from_batches([(ngrams, photo_indices)])

    @classmethod
    def from_batches(cls, parts: Iterable[tuple[Ngrams, Ints]]) -> Self:
        """Count over batches of `from_ngrams` arguments. No photo may be in two batches."""
        key_batches, photo_count = [], 0
        for ngrams, photo_indices in parts:
            _, entries = np.unique(
                ngrams.compute_grouped_features(photo_indices), return_index=True
            )
            is_first_occurrence = ngrams.feature[entries] == ngrams.key[entries]
            key_batches.append(ngrams.key[entries[is_first_occurrence]])
            photo_count += len(np.unique(photo_indices))
        keys, frequencies = np.unique(np.concatenate(key_batches), return_counts=True)
        is_shared = frequencies > 1
        return cls(keys[is_shared], frequencies[is_shared].astype(np.int32), photo_count)

    def compute_idf(self, keys: Keys) -> Floats:
        """Return log(photo count / document frequency) for each n-gram key."""
        indices, is_present = search_sorted_keys(keys, self.keys)
        frequencies = np.ones(len(keys))
        frequencies[is_present] = self.frequencies[indices[is_present]]
        return np.log(self.photo_count / frequencies)


def compute_cider_weights(ngrams: Ngrams, idf_table: IdfTable) -> Floats:
    """Return, for each entry, its IDF over the norm of its sentence's TF-IDF vector of that order.

    Without its length penalty, CIDEr-D(c, r) is 10/4 of the sum, over the features that c and r
    share, of weight in c × weight in r × count in r.
    """
    is_new_key = _find_run_starts(ngrams.key)
    idf = idf_table.compute_idf(ngrams.key[is_new_key])[np.cumsum(is_new_key) - 1]
    norms = np.sqrt(ngrams.sum_by_order(ngrams.count * idf**2))
    return idf / np.maximum(norms, 1e-12)[ngrams.sentence, ngrams.order]


def compute_length_penalty(candidate_lengths: Ints, reference_lengths: Ints) -> Floats:
    """Return CIDEr-D's exp(-d² / 2σ²), where d is the difference in the number of bigrams."""
    difference = np.maximum(candidate_lengths, 1) - np.maximum(reference_lengths, 1)
    return np.exp(-(difference**2) / (2 * CIDER_SIGMA**2))


def compute_cider(
    hypotheses: Ngrams, references: Ngrams, photo_indices: Ints, idf_table: IdfTable
) -> Floats:
    """Compute the CIDEr-D of each photo's hypothesis: (photos,).

    Args:
        hypotheses: One caption for each photo.
        references: The references of all the photos.
        photo_indices: The photo of each reference: (references,).
        idf_table: The document frequencies of n-grams.
    """
    hypothesis_rows, reference_rows = match_ngrams(hypotheses, references, photo_indices)
    products = np.zeros(len(references.key))
    products[reference_rows] = compute_cider_weights(hypotheses, idf_table)[hypothesis_rows]
    products *= compute_cider_weights(references, idf_table) * references.count
    pair_scores = 10 * references.sum_by_order(products).mean(axis=1)
    pair_scores *= compute_length_penalty(hypotheses.lengths[photo_indices], references.lengths)
    return np.bincount(photo_indices, pair_scores) / np.bincount(photo_indices)


def match_ngrams(hypotheses: Ngrams, references: Ngrams, photo_indices: Ints) -> tuple[Ints, Ints]:
    """Return the hypothesis rows and the reference rows that have the same photo and feature."""
    hypothesis_features = hypotheses.compute_grouped_features(np.arange(len(hypotheses.lengths)))
    order = np.argsort(hypothesis_features)
    positions, is_found = search_sorted_keys(
        references.compute_grouped_features(photo_indices), hypothesis_features[order]
    )
    return order[positions[is_found]], np.flatnonzero(is_found)


def compute_bleu(matches: Floats, totals: Floats | Ints, length_ratio: Floats) -> Floats:
    """Return BLEU-1 to 4 on the last axis: brevity penalty × geometric mean of the precisions.

    The two epsilons are those of the COCO evaluation. They prevent 0/0 for a missing order.
    """
    log_precisions = np.log((matches + 1e-15) / (totals + 1e-9))
    log_brevity_penalty = np.minimum(0, 1 - 1 / np.maximum(length_ratio, 1e-9))
    mean_log_precisions = np.cumsum(log_precisions, axis=-1) / np.arange(1, MAX_ORDER + 1)
    return np.exp(mean_log_precisions + log_brevity_penalty[..., None])
