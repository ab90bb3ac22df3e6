"""The baselines for a token network: a bigram model, and the exact mixture."""

import numpy as np

from engine.core.resources import check_memory, thread_count
from hmm_ginc.config import GincConfig
from hmm_ginc.mixture import Mixture
from hmm_ginc.model import GincModel
from hmm_ginc.sampling import ginc_documents
from hmm_ginc.tokens import Tokenizer

_COUNTED_DOCUMENTS = 2000, 1024
_PSEUDOCOUNT = 0.1


class Bigram:
    """Predicts from the latest token alone, by counts over two million training tokens.

    Only the pairs that occur are stored, since a large vocabulary's full table takes gigabytes.
    """

    def __init__(self, dataset: GincConfig) -> None:
        tokens = ginc_documents(dataset, *_COUNTED_DOCUMENTS).tokens
        self._model = dataset.model
        self._vocabulary = dataset.model.vocabulary
        pairs = self._vocabulary * tokens[:, :-1] + tokens[:, 1:]
        self._pairs, self._counts = np.unique(pairs, return_counts=True)

    def _after(self, token: int) -> np.ndarray:
        """The distribution of the token that follows this one."""
        first = token * self._vocabulary
        seen = slice(*self._pairs.searchsorted([first, first + self._vocabulary]))
        counts = np.full(self._vocabulary, _PSEUDOCOUNT)
        counts[self._pairs[seen] - first] += self._counts[seen]
        return np.asarray(counts / counts.sum())

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        """From ids (prompts, length) to next-token probabilities (prompts, length, tokens)."""
        distinct, places = np.unique(Tokenizer(self._model).array(tokens), return_inverse=True)
        return np.array([self._after(token) for token in distinct])[places]


class MixturePredictor:
    """The exact mixture, with `eps` of smoothing. After an impossible prefix it gives all zeros."""

    def __init__(self, model: GincModel, eps: float = 0.0) -> None:
        self.model = model
        self.eps = eps
        self._mixture = Mixture(model, eps=eps)

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        """From ids (prompts, length) to next-token probabilities (prompts, length, tokens)."""
        ids = Tokenizer(self.model).array(tokens)
        check_memory(32 * ids.size * self.model.vocabulary, f"predictions for {ids.size:,} tokens")
        rows = self._mixture.infer(ids, every_position=True, threads=thread_count(None)).next_token
        return rows.reshape(len(ids), -1, self.model.vocabulary)[:, 1:]


def bayes_losses(mixture: Mixture, tokens: np.ndarray) -> np.ndarray:
    """Each document's nats per token, excluding the first token as a network's loss does."""
    whole, first = (
        mixture.infer(part, next_token=False).log_likelihood for part in (tokens, tokens[:, :1])
    )
    return np.asarray((first - whole) / (tokens.shape[1] - 1))
