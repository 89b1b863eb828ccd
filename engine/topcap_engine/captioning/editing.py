"""Edit the neighbors' captions to fit a photo: fill terms, drop terms, and splice captions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, pairwise, repeat

import numpy as np
from numpy.typing import NDArray

from topcap_engine.captioning.confidence import TermEvidence
from topcap_engine.common.arrays import Floats, select_top_k, sigmoid
from topcap_engine.models.term_model import TermModel
from topcap_engine.text.entities import MASK, WORD_PATTERN, Grammar
from topcap_engine.text.terms import Term, Terms, render_caption

type Endings = dict[str, dict[str, dict[Terms, None]]]  # by the key before each, and its first key

BOUNDARY = ""  # the key before the first term and after the last
MIN_PROBABILITY = 1e-3  # keeps a ratio and its logarithm finite
TAG_SEPARATORS = frozenset(",;|，、；")
_PUNCTUATION = TAG_SEPARATORS | set(".:!?。")
_PAIRED_MARKS = frozenset('()"“”„«»（）')


@dataclass(frozen=True, kw_only=True)
class EditingConfig:
    """The limits of editing, tuned on validation. Logits are those of `TermModel`."""

    frame_count: int = 6  # the best captions of the consensus, which are edited
    donor_count: int = 16  # the heaviest references, whose endings are spliced onto the frames
    context_count: int = 100  # the heaviest references, which must contain each new junction
    candidate_count: int = 20  # the best-supported results, which the consensus scores
    max_spliced_terms: int = 50  # in a caption; the number of splices grows with its square
    max_fillers: int = 4  # the likeliest substitutes that are tried for a term
    min_filler_logit: float = -4  # in a title or a list of tags
    min_sentence_filler_logit: float = -2
    min_retained_logit: float = -1.5  # of an optional term in a title or a list of tags
    min_entity_logit: float = -0.5
    support_threshold: float = 0.2  # a term that is less probable lowers a caption's support
    correction_logit: float = 1  # of a term in a correction, for the corrected photo itself


EDITING = EditingConfig()


@dataclass(frozen=True)
class CaptionEditor:
    """Edits captions for one photo.

    Attributes:
        model: The collection's terms.
        grammar: The collection's word classes.
        logits: The log-odds that the photo's caption has each term: (terms,).
    """

    model: TermModel
    grammar: Grammar
    logits: Floats

    def list_supported_entities(self) -> set[str]:
        """Return the entities that the photo itself shows, such as a brand by its logo."""
        ids = np.flatnonzero(self.model.is_entity & self._is_usable)
        return {word for i in ids.tolist() for word in WORD_PATTERN.findall(self.model.keys[i])}

    def propose_captions(
        self, frames: Sequence[str], references: Sequence[str]
    ) -> tuple[list[str], Floats]:
        """Return the best-supported edits of `frames`, and their support.

        Args:
            frames: The captions to edit.
            references: The neighbors' captions, heaviest first.
        """
        context = list(map(self.model.split_terms, references[: EDITING.context_count]))
        originals = {self.model.split_terms(frame): frame for frame in frames}
        if self.model.is_list_style:
            edits = {
                self._drop_terms(self._fill_terms(terms)): frame
                for terms, frame in originals.items()
            }
        else:
            junctions = set[tuple[str, ...]]().union(*map(_list_trigrams, context))
            bigrams = {trigram[1:] for trigram in junctions}
            edits = originals | {
                self._fill_terms(terms, bigrams): frame for terms, frame in originals.items()
            }
            endings = _index_endings([*context[: EDITING.donor_count], *edits])
            edits |= {
                splice: frame
                for terms, frame in edits.items()
                for splice in _iter_splices(terms, endings, junctions)
            }
        candidates = list(edits)
        support = np.array(list(map(self.compute_support, candidates)))
        best = select_top_k(support, EDITING.candidate_count).tolist()
        texts = [self._render(candidates[i], edits[candidates[i]]) for i in best]
        return texts, support[best]

    def adapt_correction(self, correction: str, corrected_vector: Floats) -> str:
        """Return a similar photo's correction, with only the terms replaced that differ visibly.

        The model's error on the corrected photo is removed from its logits for this one.
        """
        terms = self.model.split_terms(correction)
        predicted = self.model.predict_logits(corrected_vector)
        actual = np.minimum(predicted, -EDITING.correction_logit)
        ids = [self.model.ids[term.key] for term in terms if term.key in self.model.ids]
        actual[ids] = np.maximum(predicted[ids], EDITING.correction_logit)
        editor = CaptionEditor(self.model, self.grammar, self.logits + actual - predicted)
        return self._render(editor._fill_terms(terms), correction)

    def compute_support(self, terms: Terms) -> float:
        """Return Σ idf × (probability - threshold) over a caption's words.

        An unknown word, a repeated content word and a mask have a probability of 0.
        """
        keys = [term.key for term in terms]
        distinct, gains, unknown_gain = set(keys), self._gains, self._unknown_gain
        support = sum(map(gains.get, distinct, repeat(unknown_gain)))
        if len(distinct) < len(keys):
            repeated = distinct - self.grammar.function_words - _PUNCTUATION
            support += unknown_gain * (sum(map(repeated.__contains__, keys)) - len(repeated))
        return support

    def compute_evidence(self, caption: str) -> TermEvidence:
        """Measure how well the photo supports the words of a caption."""
        model, probabilities = self.model, np.append(sigmoid(self.logits), 0)  # -1 is unknown
        ids = [model.ids.get(term.key, -1) for term in model.split_terms(caption) if term.is_word]
        idf = np.append(model.idf, model.idf.max())[ids]
        certainty = 1.0
        for term_id in ids:
            if 0 <= term_id < len(model.text_vectors) and model.is_required[term_id]:
                is_synonym = model.is_synonym[term_id]
                substitutes = model.substitutes[term_id].tolist()
                rivals = [i for i in substitutes if not (is_synonym[i] or i in ids)]
                own = probabilities[np.flatnonzero(is_synonym)].sum() + MIN_PROBABILITY
                certainty *= own / (own + probabilities[rivals].sum())
        precision = probabilities[ids] @ idf / max(idf.sum(), MIN_PROBABILITY)
        return TermEvidence(float(precision), math.log(max(certainty, MIN_PROBABILITY)))

    @cached_property
    def _gains(self) -> dict[str, float]:
        gains = self.model.idf * (sigmoid(self.logits) - EDITING.support_threshold)
        return dict.fromkeys(_PUNCTUATION, 0.0) | dict(
            zip(self.model.keys, gains.tolist(), strict=True)
        )

    @cached_property
    def _unknown_gain(self) -> float:
        return -EDITING.support_threshold * float(self.model.idf.max())

    @cached_property
    def _is_usable(self) -> NDArray[np.bool_]:
        """Whether each term may be added. An entity must be probable, and of several photos."""
        is_evident = (self.logits >= EDITING.min_entity_logit) & (self.model.counts > 1)
        return ~self.model.is_entity | is_evident

    def _fill_terms(self, frame: Terms, bigrams: set[tuple[str, ...]] | None = None) -> Terms:
        """Replace each term with its likeliest substitute. `bigrams` limits the new neighbors."""
        terms, ids, filled = list(frame), self.model.ids, set[int]()
        min_logit = EDITING.min_filler_logit
        if not self.model.is_list_style:
            min_logit = EDITING.min_sentence_filler_logit
        for position in self._rank_positions(frame):
            term_id = ids[terms[position].key]
            substitutes = self.model.substitutes[term_id]
            if filled.isdisjoint(substitutes.tolist()):  # in "red and white", only one is filled
                threshold = max(min_logit, self.logits[term_id])
                fillers = substitutes[
                    (self.logits[substitutes] > threshold) & self._is_usable[substitutes]
                ]
                fillers = fillers[select_top_k(self.logits[fillers], EDITING.max_fillers)]
                for filler in fillers.tolist():
                    key, spelling = self.model.keys[filler], self.model.spellings[filler]
                    is_new = filled.isdisjoint(self.model.substitutes[filler].tolist())
                    if is_new and _can_replace(terms, position, key, bigrams):
                        terms[position] = Term(key, spelling, terms[position].spacing)
                        break
            filled.add(ids[terms[position].key])
        return tuple(terms)

    def _drop_terms(self, terms: Terms) -> Terms:
        """Drop the optional terms of a title or of tags that the photo does not support."""
        model, kept_ids, kept = self.model, set[int](), set[int]()
        for position in self._rank_positions(terms):
            term_id = model.ids[terms[position].key]
            is_first = kept_ids.isdisjoint(model.substitutes[term_id].tolist())
            is_supported = model.counts[term_id] > 1 and (
                self.logits[term_id] > EDITING.min_retained_logit + (0 if is_first else 1)
            )
            if is_supported or (is_first and model.is_required[term_id]):
                kept_ids.add(term_id)
                kept.add(position)
        return _select_terms(terms, kept, self.grammar)

    def _rank_positions(self, terms: Terms) -> list[int]:
        """Return the positions of the known content terms, likeliest first."""
        ids, function_words = self.model.ids, self.grammar.function_words
        positions = [i for i, t in enumerate(terms) if t.key in ids and t.key not in function_words]
        return sorted(positions, key=lambda position: -self.logits[ids[terms[position].key]])

    def _render(self, terms: Terms, frame: str) -> str:
        if terms == self.model.split_terms(frame):
            return frame
        return render_caption(terms, frame, is_english=self.grammar.is_english)


def _can_replace(
    terms: Sequence[Term], position: int, key: str, bigrams: set[tuple[str, ...]] | None
) -> bool:
    """Return whether `key` repeats no other term and, given `bigrams`, fits between its two."""
    keys = [BOUNDARY, *(term.key for term in terms), BOUNDARY]
    before, after = keys[: position + 1], keys[position + 2 :]
    adjacent_words = f"{before[-1]} {after[0]}".split()
    if key in before + after or not set(key.split()).isdisjoint(adjacent_words):
        return False
    return bigrams is None or {(before[-1], key), (key, after[0])} <= bigrams


def _select_terms(terms: Terms, kept: set[int], grammar: Grammar) -> Terms:
    """Return the terms at `kept`, with the head of each retained tag and the links between them."""
    kept = set(kept)
    is_link = [not term.is_word or term.key in grammar.function_words for term in terms]
    is_separator = [term.key in TAG_SEPARATORS for term in terms]
    for tag in _list_runs([not flag for flag in is_separator]):
        if not kept or kept.intersection(tag):
            kept.update([position for position in tag if not is_link[position]][-1:])
    for links in _list_runs(is_link):
        is_bridge = {links[0] - 1, links[-1] + 1} <= kept | {-1, len(terms)}
        if is_bridge and all(terms[position].key != MASK for position in links):
            kept.update(links)
        kept.update(i for i in links if is_separator[i] or terms[i].key in _PAIRED_MARKS)
    return tuple(terms[position] for position in sorted(kept))


def _list_runs(flags: Sequence[bool]) -> list[list[int]]:
    """Return the positions of each run of true flags."""
    return [list(run) for flag, run in groupby(range(len(flags)), flags.__getitem__) if flag]


@lru_cache(maxsize=1 << 12)  # photos in one directory tend to share neighbors
def _list_trigrams(terms: Terms) -> tuple[tuple[str, ...], ...]:
    keys = [BOUNDARY, BOUNDARY, *[term.key for term in terms], BOUNDARY]
    return tuple(zip(keys, keys[1:], keys[2:], strict=False))


def _index_endings(captions: Iterable[Terms]) -> Endings:
    """Index every suffix of the captions that can be spliced."""
    endings: Endings = defaultdict(lambda: defaultdict(dict))
    for terms in filter(_can_splice, captions):
        keys = [*(term.key for term in terms), BOUNDARY]
        for position, (key, next_key) in enumerate(pairwise(keys), start=1):
            endings[key][next_key][terms[position:]] = None
    return endings


def _iter_splices(
    frame: Terms, endings: Endings, junctions: set[tuple[str, ...]]
) -> Iterator[Terms]:
    """Yield each start of `frame` with an ending that follows its last term in some caption."""
    keys = [BOUNDARY, *(term.key for term in frame)] if _can_splice(frame) else []
    for length, (previous, key) in enumerate(pairwise(keys), start=1):
        for next_key, suffixes in endings[key].items():
            if (previous, key, next_key) in junctions:
                yield from (frame[:length] + suffix for suffix in suffixes)


def _can_splice(terms: Terms) -> bool:
    """Return False for a long caption, and if a cut could split a word or a pair of marks."""
    if len(terms) > EDITING.max_spliced_terms or any(term.is_unspaced for term in terms[:2]):
        return False
    return _PAIRED_MARKS.isdisjoint(term.key for term in terms)
