"""Caption with a model that needs no index."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from topcap_engine.captioning.confidence import compute_model_confidence
from topcap_engine.captioning.consensus import MAX_CANDIDATES, Candidate
from topcap_engine.captioning.presets import Method
from topcap_engine.captioning.results import Gist, Result, build_gist, build_result
from topcap_engine.captioning.tag_evidence import TagEvidence, compute_tag_evidence
from topcap_engine.common.arrays import Floats, pool_features, select_top_k
from topcap_engine.common.errors import ModelError
from topcap_engine.encoders.registry import get_backbone_spec
from topcap_engine.generation.beam_search import Hypothesis
from topcap_engine.generation.decoder import DECODER_BATCH_SIZE, Decoder
from topcap_engine.generation.model import DecoderModel
from topcap_engine.models.object_detector import Detections, ObjectDetector
from topcap_engine.models.open_vocabulary import TAG_ENCODER, load_open_vocabulary
from topcap_engine.text.entities import MASK, mask_entities
from topcap_engine.text.tokens import tokenize

ENTITY_PENALTY = 3.0  # nats; no neighbor can support a name or a number
TAG_SUPPORT_WEIGHT = 7.0  # nats; on validation it gains CIDEr, and names fewer absent things
MIN_FAMILIAR_CONFIDENCE = 0.7  # the starter's 5th percentile on varied photos
EMPTY_HYPOTHESIS = Hypothesis(MASK, 1, log_probability=-20)  # used if no beam ends


class StandaloneBackend:
    """A `CaptionBackend` of a model that has its own object classifier and verb table."""

    batch_size = DECODER_BATCH_SIZE

    def __init__(self, model: DecoderModel) -> None:
        if model.auxiliary_models is None:
            raise ModelError(
                "This decoder works only inside its index. Run `train()` with `out` to make a "
                "standalone model."
            )
        self._decoder = Decoder(model)
        self._auxiliary_models = model.auxiliary_models
        open_vocabulary = load_open_vocabulary() if model.encoder == TAG_ENCODER else None
        self._detector = ObjectDetector(model.auxiliary_models.object_classifier, open_vocabulary)
        self.encoder = get_backbone_spec(model.encoder)
        self.signature = f"encoder:{model.encoder}|model:{model.corpus_digest}"
        self.reads_grid = model.architecture.spec.reads_grid
        self.attention_decoder = self._decoder if model.architecture.spec.has_attention else None

    def compute_captions(
        self, features: Floats, tag_probabilities: Sequence[Floats] = ()
    ) -> list[Result]:
        """Return the best hypothesis for each photo. Pass its `tag_probabilities` if known."""
        hypotheses = self._decoder.generate_hypotheses(features)
        vectors, detector = pool_features(features), self._detector
        if tag_probabilities:
            detections = list(
                map(detector.combine_detections, vectors, tag_probabilities, strict=True)
            )
        else:
            detections = detector.detect_objects(vectors)
        return list(map(self._caption_photo, detections, hypotheses, strict=True))

    def compute_gists(self, features: Floats) -> list[Gist]:
        """Return a gist for each photo."""
        models = self._auxiliary_models
        detections = self._detector.detect_objects(pool_features(features))
        return [build_gist(item, models.find_verb_entry) for item in detections]

    def list_strategy_variants(self) -> list[tuple[None, Self]]:
        """Return only this backend, since it runs no search."""
        return [(None, self)]

    def _caption_photo(self, detections: Detections, hypotheses: list[Hypothesis]) -> Result:
        hypotheses, models = hypotheses or [EMPTY_HYPOTHESIS], self._auxiliary_models
        evidence = [self._compute_evidence(item.text, detections) for item in hypotheses]
        scores = score_hypotheses(hypotheses, self._decoder.model)
        scores += TAG_SUPPORT_WEIGHT * np.array([item.support for item in evidence])
        weights = np.exp(scores - np.logaddexp.reduce(scores)).tolist()
        ranking = select_top_k(scores, MAX_CANDIDATES)
        best = hypotheses[ranking[0]]
        confidence = compute_model_confidence(
            best.log_probability / (best.word_count + 1), evidence[ranking[0]]
        )
        return build_result(
            [Candidate(_mask_all_entities(hypotheses[i]), weights[i]) for i in ranking],
            method=Method.GENERATE,
            confidence=confidence,
            familiar=confidence >= MIN_FAMILIAR_CONFIDENCE,
            detections=detections,
            find_verb_entry=models.find_verb_entry,
            caption_verbs=[self._list_verbs(hypothesis.text) for hypothesis in hypotheses],
            caption_weights=weights,
        )

    def _compute_evidence(self, caption: str, detections: Detections) -> TagEvidence:
        vocabulary, probabilities = self._detector.open_vocabulary, detections.tag_probabilities
        if not (self._decoder.model.copies_tags and vocabulary) or probabilities is None:
            return TagEvidence()
        return compute_tag_evidence(caption, vocabulary, probabilities)

    def _list_verbs(self, text: str) -> list[str]:
        base_forms = self._auxiliary_models.verb_forms
        return [base_forms[word] for word in tokenize(text) if word in base_forms]


def score_hypotheses(hypotheses: Sequence[Hypothesis], model: DecoderModel) -> Floats:
    """Return log-probability + word bonus × length - entity penalty for each hypothesis."""
    features = np.array([(h.log_probability, h.word_count, bool(h.entities)) for h in hypotheses])
    return features.reshape(-1, 3) @ np.array([1, model.word_bonus, -ENTITY_PENALTY])


def _mask_all_entities(hypothesis: Hypothesis) -> str:
    return mask_entities(hypothesis.text, set(hypothesis.entities))
