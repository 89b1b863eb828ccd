"""Compose a caption from a photo's neighbors. Captioning and validation share this code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from topcap_engine.captioning.confidence import TermEvidence, compute_confidence_features
from topcap_engine.captioning.consensus import (
    MAX_CANDIDATES,
    Candidate,
    ConsensusConfig,
    WeightedReferences,
    compute_agreement,
    rank_candidates,
    select_distinct,
    weight_references,
)
from topcap_engine.captioning.editing import EDITING, CaptionEditor
from topcap_engine.captioning.open_filling import OpenFiller
from topcap_engine.common.arrays import Floats
from topcap_engine.generation.beam_search import Hypothesis
from topcap_engine.index.records import Record
from topcap_engine.models.caption_style import CaptionStyle, Technique
from topcap_engine.models.open_vocabulary import load_open_vocabulary
from topcap_engine.retrieval.neighbors import NeighborCaptions
from topcap_engine.text.entities import (
    has_entity,
    mask_entities,
    remove_entities,
    select_supported_entities,
)
from topcap_engine.text.ngrams import IdfTable

MIN_EDIT_AGREEMENT = 1e-4  # keeps the logarithm finite


@dataclass(frozen=True)
class Composition:
    """The ranked captions of a photo, and their evidence.

    Attributes:
        candidates: The best distinct captions, best first.
        photo_weights: The summed weight of each neighbor's captions: (photos,).
        margin: The nearest neighbor's cosine, less the out-of-distribution threshold.
        confidence_features: Those of the best caption.
    """

    candidates: list[Candidate]
    photo_weights: Floats
    margin: float
    confidence_features: Floats


@dataclass(frozen=True)
class CaptionComposer:
    """Every step between the neighbor search and the result.

    Attributes:
        config: The settings of the consensus.
        idf_table: The n-gram weights of the consensus.
        ood_threshold: The index's out-of-distribution threshold.
        style: The collection's style, or None if the index was last fitted without one.
    """

    config: ConsensusConfig
    idf_table: IdfTable
    ood_threshold: float
    style: CaptionStyle | None

    def compose_caption(
        self,
        vector: Floats,
        neighbors: NeighborCaptions,
        hypotheses: Sequence[Hypothesis] = (),
        corrected: Record | None = None,
    ) -> Composition:
        """Rank captions for the photo with `vector`.

        Args:
            vector: The photo's vector: (dimension,).
            neighbors: Its neighbors' captions.
            hypotheses: A decoder's captions for it.
            corrected: A similar photo whose correction ranks first.
        """
        editor = self._create_editor(vector)
        references = weight_references(neighbors, self.config)
        supported = select_supported_entities(neighbors.entities, references.photo_weights)
        supported |= editor.list_supported_entities() if editor else set()
        if self.config.metric == "cider":
            entities = set(chain(*neighbors.entities, *(h.entities for h in hypotheses)))
            unsupported = entities - supported
            texts = [
                self._omit_entities(text, unsupported) if has_entity(text, unsupported) else text
                for text in references.texts
            ]
            references = replace(references, texts=texts)
            hypotheses = [
                replace(h, text=self._omit_entities(h.text, unsupported)) for h in hypotheses
            ]

        candidates = rank_candidates(
            references, self.idf_table, self.config, hypotheses, EDITING.frame_count
        )
        choice = self.style and self.style.choice
        if editor and choice and choice.technique is Technique.EDITED and not hypotheses:
            candidates = self._edit_candidates(
                editor, candidates, references, choice.support_weight
            )
        if self._open_filler and not hypotheses:
            text = self._open_filler.fill_caption(candidates[0].text, vector)
            candidates[0] = replace(candidates[0], text=text)
        if corrected:
            text = corrected.human_captions[0]
            entities = set(corrected.tags.entities if corrected.tags else ())
            text = self._omit_entities(text, entities - supported)
            if editor:
                text = editor.adapt_correction(text, corrected.vector)
            candidates = [Candidate(text, 1), *(c for c in candidates if c.text != text)]

        margin = float(neighbors.similarities[0]) - self.ood_threshold
        best, evidence = candidates[0], TermEvidence()
        if editor and not corrected:
            evidence = editor.compute_evidence(best.text)
        features = compute_confidence_features(best.agreement, margin, evidence)
        return Composition(candidates[:MAX_CANDIDATES], references.photo_weights, margin, features)

    @cached_property
    def _open_filler(self) -> OpenFiller | None:
        style = self.style
        if style and style.terms and style.choice and style.choice.uses_open_vocabulary:
            return OpenFiller(style.terms, load_open_vocabulary())
        return None

    def _create_editor(self, vector: Floats) -> CaptionEditor | None:
        if not (self.style and (terms := self.style.terms)):
            return None
        return CaptionEditor(terms, self.style.grammar, terms.predict_logits(vector))

    def _omit_entities(self, caption: str, entities: set[str]) -> str:
        if self.style is None:
            return mask_entities(caption, entities)
        return remove_entities(caption, entities, self.style.grammar)

    def _edit_candidates(
        self,
        editor: CaptionEditor,
        frames: Sequence[Candidate],
        references: WeightedReferences,
        support_weight: float,
    ) -> list[Candidate]:
        """Rank the edits of `frames` by log agreement + `support_weight` × support."""
        texts, support = editor.propose_captions([f.text for f in frames], references.texts)
        agreement = compute_agreement(texts, references, self.idf_table)
        scores = np.log(agreement + MIN_EDIT_AGREEMENT) + support_weight * support
        return select_distinct(texts, agreement, scores, MAX_CANDIDATES)
