"""Caption from an index: top objects, the filtered query, an optional decoder, and consensus."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from itertools import batched, chain, repeat

import numpy as np

from topcap_engine.captioning.backends.evidence import PhotoEvidence, collect_evidence
from topcap_engine.captioning.composer import CaptionComposer
from topcap_engine.captioning.confidence import (
    compute_agreement_score,
    compute_confidence,
    is_familiar,
)
from topcap_engine.captioning.presets import Method, PresetConfig, get_preset_config
from topcap_engine.captioning.results import Gist, Result, VerbLookup, build_gist, build_result
from topcap_engine.common.arrays import Floats
from topcap_engine.common.prefetch import map_with_prefetch
from topcap_engine.generation.beam_search import Hypothesis
from topcap_engine.generation.decoder import DECODER_BATCH_SIZE, Decoder
from topcap_engine.index.index import Index
from topcap_engine.index.manifest import Preset
from topcap_engine.models.object_classifier import DetectedObject
from topcap_engine.models.verb_table import select_likely_pair
from topcap_engine.retrieval.config import Strategy
from topcap_engine.retrieval.neighbors import collect_captions


class IndexBackend:
    """A `CaptionBackend` in the style of an index. Without a decoder, it edits its captions."""

    reads_grid = False
    attention_decoder = None

    def __init__(
        self,
        index: Index,
        strategy: Strategy = Strategy.OBJECTS,
        config: PresetConfig | None = None,
        decoder: Decoder | None = None,
    ) -> None:
        if decoder:
            remedy = "Run `train()` again, or use `method='retrieve'`."
            decoder.model.require_encoder(index.encoder.name, remedy)
        self.encoder = index.encoder
        self.batch_size = max(DECODER_BATCH_SIZE if decoder else 1, index.photos.search_batch_size)
        self._method = Method.GENERATE if decoder else Method.RETRIEVE
        self._index = index
        self._models = index.models
        self._strategy = strategy
        # The paper's preset has no decoder, so a decoder always uses the default consensus.
        self._config = config or get_preset_config(index, Preset.DEFAULT if decoder else None)
        self._decoder = decoder
        models = self._models
        self._composer = CaptionComposer(
            self._config.consensus, models.idf_table, models.ood_threshold, models.style
        )

    @property
    def signature(self) -> str:
        """The settings that a score depends on."""
        manifest = self._index.manifest
        return (
            f"encoder:{manifest.encoder}|preset:{manifest.preset}|strategy:{self._strategy}"
            f"|method:{self._method}|indexed:{self._index.photos.count()}"
        )

    def compute_captions(self, vectors: Floats) -> list[Result]:
        """Return a caption for each row."""
        hypotheses = self._generate_hypotheses(vectors)
        results = []
        for batch in map(np.stack, batched(vectors, self.batch_size)):
            results += self.compose_results(self.collect_evidence(batch), hypotheses)
        return results

    def collect_evidence(self, vectors: Floats) -> list[PhotoEvidence]:
        """Detect the objects of each row, and search for its neighbors."""
        return collect_evidence(self._index, vectors, self._strategy, self._config.retrieval)

    def compose_results(
        self,
        evidence: Sequence[PhotoEvidence],
        hypotheses: Iterable[Sequence[Hypothesis]] = repeat(()),
    ) -> list[Result]:
        """Return a caption for each photo, which consumes one item of `hypotheses`."""
        find_entry = self._prefetch_verbs(item.detections.top_objects for item in evidence)
        return list(map(self._caption_photo, evidence, hypotheses, repeat(find_entry)))

    def compute_gists(self, vectors: Floats) -> list[Gist]:
        """Return a gist for each row."""
        detections = self._models.object_detector.detect_objects(vectors)
        find_entry = self._prefetch_verbs(item.gist_objects for item in detections)
        return [build_gist(item, find_entry) for item in detections]

    def list_strategy_variants(self) -> list[tuple[Strategy, IndexBackend]]:
        """Return this backend under each available strategy, and without its decoder."""
        strategies = [s for s in Strategy if s is not Strategy.LSH or find_spec("faiss")]
        variants = [(s, IndexBackend(self._index, s, decoder=self._decoder)) for s in strategies]
        if self._decoder:
            variants.append((self._strategy, IndexBackend(self._index, self._strategy)))
        return variants

    def _generate_hypotheses(self, vectors: Floats) -> Iterator[Sequence[Hypothesis]]:
        """Return each row's hypotheses. The decoder runs one batch ahead of the consensus."""
        if not self._decoder:
            return repeat(())
        batches = map(np.stack, batched(vectors, DECODER_BATCH_SIZE))
        generate = self._decoder.generate_hypotheses
        return chain.from_iterable(map_with_prefetch(generate, batches, threads=1, prefetch=1))

    def _prefetch_verbs(self, object_lists: Iterable[Sequence[DetectedObject]]) -> VerbLookup:
        pairs = map(select_likely_pair, object_lists)
        return self._index.verbs.prefetch_entries([item.name for item in pair] for pair in pairs)

    def _caption_photo(
        self, evidence: PhotoEvidence, hypotheses: Sequence[Hypothesis], find_entry: VerbLookup
    ) -> Result:
        config, retrieved = self._config.consensus, evidence.retrieved
        captions = collect_captions(retrieved.photos, evidence.vector, self._config.retrieval)
        composition = self._composer.compose_caption(
            evidence.vector, captions, hypotheses, evidence.correction
        )
        candidates, margin, style = composition.candidates, composition.margin, self._models.style
        score = compute_agreement_score(candidates[0].agreement, margin, config.agreement_scale)
        confidence = compute_confidence(
            composition.confidence_features, style.confidence_coefficients if style else None
        )
        return build_result(
            candidates,
            method=self._method,
            confidence=score if config.metric == "bleu" else confidence,
            familiar=is_familiar(margin, score),
            detections=evidence.detections,
            find_verb_entry=find_entry,
            caption_verbs=[photo.verbs for photo in retrieved.photos],
            caption_weights=composition.photo_weights.tolist(),
            filter_objects=retrieved.filter_objects,
            neighbors=evidence.neighbors,
        )
