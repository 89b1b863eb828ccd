"""Fit the classifiers that predict a collection's terms from a photo."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve
from scipy.sparse import csr_array

from topcap_engine.common.arrays import Floats, compute_group_indices, normalize_rows
from topcap_engine.index.records import Record
from topcap_engine.models.term_model import TermModel
from topcap_engine.text.terms import Terms, merge_phrases, split_words
from topcap_indexer.fitting.grammar import has_list_style
from topcap_indexer.fitting.substitutes import find_substitutes
from topcap_indexer.fitting.term_vocabulary import TermVocabulary, list_word_keys

# Every value was selected on validation splits of titles and of sentences.
MIN_REQUIRED_RATIO = 0.4  # of the captions, that must fill a slot for it to be required

TEXT_RIDGE_PENALTY = 2.0
TEXT_PRIOR_WEIGHT = 0.33  # of a term's own vector, in its share of a caption's vector
WHITENING_PENALTY = 0.015  # in mean squared norms, for each photo
PHOTO_RIDGE_PENALTY = 1.0  # in mean squared norms
# The weights of the two predictions, with no photos and with very many. The second gains with data.
TEXT_LOGIT_SCALES = 44.0, 18.0
PHOTO_LOGIT_SCALES = 1.3, 2.6
HALFWAY_PHOTO_COUNT = 300
LOGIT_OFFSET = -1.4
COUNT_DISCOUNT = 0.6  # a term that was seen once is rarer than its count says


def fit_term_model(vocabulary: TermVocabulary, records: Sequence[Record]) -> TermModel:
    """Fit a classifier for each term of `vocabulary` that the captions of `records` have.

    Its logit is the term's prior, plus the photo's cosine to the term's vector in context, plus a
    ridge regression on the photos themselves.
    """
    phrases = set(vocabulary.keys)
    sequences = [
        merge_phrases(split_words(text), phrases) for r in records for text in r.human_captions
    ]
    occurrences = _count_occurrences(sequences, vocabulary.keys)
    caption_counts = occurrences.sum(axis=0)
    seen = np.flatnonzero(caption_counts)
    occurrences, caption_counts = occurrences[:, seen], caption_counts[seen]
    keys = [vocabulary.keys[i] for i in seen.tolist()]
    text_vectors = vocabulary.text_vectors[seen[seen < len(vocabulary.text_vectors)]]

    photos = np.stack([record.vector for record in records])
    frequencies = _average_by_photo(occurrences, [r.human_captions for r in records])
    priors = (caption_counts - COUNT_DISCOUNT) / (len(sequences) + 1)
    weights = _regress_on_photos(photos, frequencies, PHOTO_RIDGE_PENALTY)
    weights /= np.sqrt(priors * (1 - priors))[:, None]
    progress = len(records) / (len(records) + HALFWAY_PHOTO_COUNT)
    weights *= np.interp(progress, (0, 1), PHOTO_LOGIT_SCALES)
    if len(text_vectors):
        captions = np.concatenate([get_human_caption_vectors(record) for record in records])
        scale = np.interp(progress, (0, 1), TEXT_LOGIT_SCALES)
        directions = _compute_context_vectors(occurrences, captions, text_vectors)
        weights += scale * normalize_rows(_whiten_directions(directions, photos))

    is_substitute = find_substitutes(sequences, keys, occurrences, text_vectors)
    slot_ratios = (occurrences @ (is_substitute | np.eye(len(keys), dtype=bool)) > 0).mean(axis=0)
    return TermModel(
        spellings=tuple(vocabulary.spellings[i] for i in seen.tolist()),
        weights=weights.astype(np.float32),
        biases=np.log(priors / (1 - priors)) + LOGIT_OFFSET - weights @ photos.mean(axis=0),
        counts=np.count_nonzero(frequencies, axis=0),
        idf=np.log(len(sequences) / caption_counts),
        is_entity=vocabulary.is_entity[seen],
        is_required=(slot_ratios >= MIN_REQUIRED_RATIO) & ~vocabulary.is_entity[seen],
        substitute_pairs=np.argwhere(is_substitute),
        text_vectors=text_vectors,
        is_list_style=has_list_style(sequences, vocabulary.grammar),
    )


def get_human_caption_vectors(record: Record) -> Floats:
    """Return the vectors of a record's human captions, or zeros if it has none stored."""
    if record.caption_vectors is None:
        return np.zeros((len(record.human_captions), len(record.vector)), np.float32)
    return record.caption_vectors[[c.text in record.human_captions for c in record.captions]]


def _count_occurrences(sequences: Sequence[Terms], keys: Sequence[str]) -> csr_array:
    """Return the 0/1 matrix of the terms in each caption: (captions, terms)."""
    ids = {key: term_id for term_id, key in enumerate(keys)}
    cells = [
        (row, ids[key])
        for row, terms in enumerate(sequences)
        for key in list_word_keys(terms)
        if key in ids
    ]
    coordinates = np.array(cells, dtype=np.intp).reshape(-1, 2).T
    return csr_array((np.ones(len(cells), np.float32), coordinates), (len(sequences), len(keys)))


def _average_by_photo(occurrences: csr_array, caption_groups: Sequence[Sequence[str]]) -> Floats:
    """Return the fraction of each photo's captions that have each term: (photos, terms)."""
    photo_indices = compute_group_indices(caption_groups)
    shares = (1 / np.bincount(photo_indices).astype(np.float32))[photo_indices]
    means = csr_array((shares, (photo_indices, np.arange(len(photo_indices)))))
    return np.asarray((means @ occurrences).toarray())


def _regress_on_photos(photos: Floats, targets: Floats, penalty: float) -> Floats:
    """Solve the ridge regression from centered photos to targets: (terms, dimension).

    The dual and primal forms have the same solution, so the smaller system is solved.
    """
    centered, centered_targets = photos - photos.mean(axis=0), targets - targets.mean(axis=0)
    is_dual = len(photos) < photos.shape[1]
    gram = centered @ centered.T if is_dual else centered.T @ centered
    gram[np.diag_indices_from(gram)] += penalty * gram.trace() / len(photos) + 1e-4
    if is_dual:
        return np.asarray(centered_targets.T @ solve(gram, centered, assume_a="pos"))
    return np.asarray(solve(gram, centered.T @ centered_targets, assume_a="pos")).T


def _whiten_directions(directions: Floats, photos: Floats) -> Floats:
    """Shrink each row along the axes on which the photos vary most: (terms, dimension).

    Otherwise a color that was seen only on shoes scores high for every shoe.
    """
    penalty = WHITENING_PENALTY * len(photos)
    return directions - _regress_on_photos(photos, photos @ directions.T, penalty)


def _compute_context_vectors(
    occurrences: csr_array, caption_vectors: Floats, text_vectors: Floats
) -> Floats:
    """Return the direction in which each term moves a caption's vector: (terms, dimension).

    It is the ridge regression from terms to caption vectors, shrunk towards each term's own vector.
    A color alone matches a photo's background too, and in this form only its subject.
    """
    caption_count, term_count = occurrences.shape
    prior = np.zeros((term_count, caption_vectors.shape[1]), np.float32)
    prior[: len(text_vectors)] = TEXT_PRIOR_WEIGHT * (text_vectors - text_vectors.mean(axis=0))
    residuals = caption_vectors - occurrences @ prior
    means = occurrences.mean(axis=0)
    gram = (occurrences.T @ occurrences).toarray() - caption_count * np.outer(means, means)
    gram[np.diag_indices(term_count)] += TEXT_RIDGE_PENALTY
    moments = occurrences.T @ (residuals - residuals.mean(axis=0))
    return np.asarray(prior + solve(gram, moments, assume_a="pos"), np.float32)
