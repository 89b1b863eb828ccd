"""Batched beam search over any decoder."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from topcap_engine.common.arrays import Floats, Ints
from topcap_engine.generation.vocabulary import EOS_ID, Vocabulary

DEFAULT_BEAM_WIDTH = 5  # on validation, 3 loses half a CIDEr point and 8 gains nothing
MIN_EOS_LOG_PROBABILITY = -4.0  # above this, a beam's tokens are emitted as a hypothesis
# A photo's search ends when every beam is this many nats below its best hypothesis.
BEAM_PRUNING_MARGIN = 4.0
MASKED_SCORE = -1e9

# One decoder step. Each active photo has the same number of consecutive rows: one in the first
# step, and then up to `beam_width`.
#   Arguments: the indices of the active photos; the row of the previous step that each row
#     continues (rows,); the last token id of each row (rows,).
#   Results: the ids of the k most probable next tokens (rows, k); their log probabilities
#     (rows, k); the log probability of EOS (rows,).
type StepFunction = Callable[[Ints, Ints, Ints], tuple[Ints, Floats, Floats]]


@dataclass(frozen=True)
class Hypothesis:
    """A complete caption that a decoder generated."""

    text: str
    word_count: int
    log_probability: float  # including EOS
    entities: frozenset[str] = frozenset()  # the names, dates and numbers in the text


def run_beam_search(
    run_step: StepFunction,
    photo_count: int,
    vocabulary: Vocabulary,
    beam_width: int = DEFAULT_BEAM_WIDTH,
) -> list[list[Hypothesis]]:
    """Return, for each photo, every complete caption that is a prefix of one of its beams.

    A beam that can end emits a hypothesis and continues, so five beams emit about fifteen.
    """
    hypotheses: list[list[Hypothesis]] = [[] for _ in range(photo_count)]
    best_scores = np.full(photo_count, MASKED_SCORE)
    active_photos = parent_rows = np.arange(photo_count)
    sequences = np.full((photo_count, 1), EOS_ID)
    scores = np.zeros(photo_count)
    for length in range(vocabulary.max_length + 1):
        last_ids, rows_per_photo = sequences[:, -1], len(sequences) // len(active_photos)
        top_token_ids, log_probabilities, eos_scores = run_step(
            active_photos, parent_rows, last_ids
        )

        can_end = vocabulary.can_end_sentence[last_ids] & (eos_scores > MIN_EOS_LOG_PROBABILITY)
        for row in np.flatnonzero(can_end & (scores > MASKED_SCORE / 2)):
            photo = active_photos[row // rows_per_photo]
            score = float(scores[row] + eos_scores[row])
            text = vocabulary.decode_ids(sequences[row].tolist())
            entities = vocabulary.find_entities(text)
            hypotheses[photo].append(Hypothesis(text, length, score, entities=entities))
            best_scores[photo] = max(best_scores[photo], score)

        is_repeat = _find_repeated_ngrams(sequences, top_token_ids)
        next_scores = scores[:, None] + log_probabilities + MASKED_SCORE * is_repeat
        ranking = np.argsort(-next_scores.reshape(len(active_photos), -1), axis=1, kind="stable")
        beams, columns = np.divmod(ranking[:, :beam_width], top_token_ids.shape[1])
        rows = beams + rows_per_photo * np.arange(len(active_photos))[:, None]

        min_scores = best_scores[active_photos] - BEAM_PRUNING_MARGIN
        is_active = next_scores[rows, columns].max(axis=1) > min_scores
        if not is_active.any():
            break
        active_photos = active_photos[is_active]
        parent_rows, columns = rows[is_active].ravel(), columns[is_active].ravel()
        scores = next_scores[parent_rows, columns]
        sequences = np.column_stack([sequences[parent_rows], top_token_ids[parent_rows, columns]])
    return hypotheses


def _find_repeated_ngrams(sequences: Ints, next_token_ids: Ints) -> NDArray[np.bool_]:
    """Return a mask (rows, k) of the next tokens that repeat the last token or a trigram."""
    matches_last_bigram = (sequences[:, :-2] == sequences[:, -2:-1]) & (
        sequences[:, 1:-1] == sequences[:, -1:]
    )
    trigram_endings = np.where(matches_last_bigram, sequences[:, 2:], EOS_ID)
    banned_ids = np.column_stack([trigram_endings, sequences[:, -1]])
    return (next_token_ids[:, :, None] == banned_ids[:, None]).any(axis=2)
