"""Run a trained decoder on the CPU.

Its init graph maps photo features to a constant context and an initial state. Its step graph takes
each beam's last token, the context (one for each photo) and the state (one for each beam, such as a
transformer's key-value cache), and returns the most probable next tokens and the next state.
"""

from itertools import batched
from typing import cast

import numpy as np

from topcap_engine.common.arrays import Floats, Ints
from topcap_engine.encoders.openvino_network import OpenVinoNetwork
from topcap_engine.generation.beam_search import Hypothesis, run_beam_search
from topcap_engine.generation.model import DecoderModel
from topcap_engine.generation.vocabulary import EOS_ID

# In photos. A batch of one takes twice as long per photo, and a larger one only more memory.
DECODER_BATCH_SIZE = 8


class Decoder:
    """A compiled `DecoderModel`. It is thread-safe."""

    def __init__(self, model: DecoderModel) -> None:
        self.model = model
        self._init_network = OpenVinoNetwork.from_onnx_decoder(model.init_graph)
        self._step_network = OpenVinoNetwork.from_onnx_decoder(model.step_graph)

    def generate_hypotheses(self, features: Floats) -> list[list[Hypothesis]]:
        """Return each photo's hypotheses, given any number of vectors or grids."""
        batches = map(np.stack, batched(features, DECODER_BATCH_SIZE))
        return [hypotheses for batch in batches for hypotheses in self._search_batch(batch)]

    def _search_batch(self, features: Floats) -> list[list[Hypothesis]]:
        context, state = self._init_network(features.astype(np.float32))

        def run_step(
            active_photos: Ints, parent_rows: Ints, token_ids: Ints
        ) -> tuple[Ints, Floats, Floats]:
            nonlocal state
            top_token_ids, log_probabilities, eos_log_probabilities, state = self._step_network(
                token_ids, context[active_photos], state[parent_rows]
            )
            return cast(Ints, top_token_ids), log_probabilities, eos_log_probabilities

        return run_beam_search(
            run_step, len(features), self.model.vocabulary, beam_width=self.model.beam_width
        )

    def compute_attention(self, grid: Floats, caption: str) -> Floats:
        """Return an attention model's weights for each token of `caption`: (tokens, grid cells).

        The weights are the last values of the decoder's state.
        """
        context, state = self._init_network(grid[None].astype(np.float32))
        # The input of each step is the previous token, so the last token and its EOS are unused.
        input_ids = [EOS_ID, *self.model.vocabulary.encode_caption(caption)][:-2]
        weights = []
        for token_id in input_ids:
            *_, state = self._step_network(np.array([token_id]), context, state)
            weights.append(state[0, -len(grid) :])
        return np.array(weights)
