"""A language model as a predictor of any problem's tokens, each of which is written as a word."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy.special import logsumexp, softmax
from torch import Tensor, nn

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Switch
from engine.core.errors import InputError, RunError, quoted, warn
from engine.problems.token_predictors import checked_ids
from lightning_models.analysis.language.loading import Dtype, load_scorer
from lightning_models.analysis.language.scoring import Continuation, Scorer
from lightning_models.analysis.language.tasks import Endings, endings_of
from lightning_models.networks.adapters import TokenPredictor
from lightning_models.networks.hugging_face import soft_cap_applied
from lightning_models.networks.key_value_cache import Steps, roll_out
from lightning_models.networks.parts import evaluation_mode

_TOKENS_IN_A_TREE = 1024  # Its mask grows as their square.
_REMEMBERED_TOKENS = 2**20
_MOST_ELSEWHERE = 0.9
_FOLLOWING_WORDS = 16  # Those that are tried after each word, to see whether the two merge.
_EXAMPLE = np.array([0, 1, 1, 0, 2, 0])


@check_arguments
def text_predictor(
    model: Any,
    words: str | Sequence[str],
    *,
    prefix: str = "",
    separator: str = ", ",
    chat: Switch = False,
    tokenizer: Any = None,
    revision: Annotated[str, Field(min_length=1)] | None = None,
    start_token: Switch | None = None,
    dtype: Dtype | None = None,
    accelerator: str = "auto",
) -> "TextPredictor":
    """Make a language model a predictor for any problem of tokens.

    A prompt is the prefix, and then each token's word followed by the separator. The words'
    probabilities are renormalised. Results record the share that fell `elsewhere`.

    Parameters
    ----------
    model : str, path or transformers.PreTrainedModel
        A causal model's hub name or folder, or the model itself. Its own code is never run.
    words : sequence of str, or str
        The word for each of the problem's tokens, in order. In one text, commas separate them.
    prefix : str, default ""
        The text before the first word.
    separator : str, default ", "
        The text after each word.
    chat : bool, default False
        Whether to use the model's chat template. The prefix is then the user's message, and the
        words begin the assistant's reply.
    tokenizer, revision, start_token, dtype, accelerator : optional
        As in `lm`.

    Returns
    -------
    callable
        Maps token ids (prompts, length) to probabilities (prompts, length, words), where row t has
        seen tokens 0 to t. It serves in `evaluate`, `compare` and `coherence`.
    """
    names = [each.strip() for each in words.split(",")] if isinstance(words, str) else words
    names = list(names) if isinstance(names, Sequence | np.ndarray) else []
    if len(names) < 2 or not all(isinstance(each, str) and each.strip() for each in names):
        raise InputError(f"words: expected two or more, such as heads,tails; got {quoted(words)}")
    if len(set(names)) < len(names):
        raise InputError(f"words: expected each to be different, got {quoted(words)}")
    for name, text in (("prefix", prefix), ("separator", separator)):
        if not isinstance(text, str):
            raise InputError(f"{name}: expected text, got {quoted(text)}")
    loading = tokenizer, revision, start_token, dtype, accelerator
    scorer, loaded = load_scorer(model, *loading, chat_message=prefix if chat else None)
    wording = {"words": list(map(str, names)), "prefix": prefix, "separator": separator}
    return WordNetwork(scorer, wording | {"chat": chat} | loaded).as_predictor()


class WordNetwork(nn.Module):
    """Maps token ids to the log probabilities of their words, which do not quite sum to 1."""

    def __init__(self, scorer: Scorer, wording: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.scorer = scorer.model, scorer
        self.words, self._separator = wording["words"], wording["separator"]
        self._prefix = "" if wording["chat"] else wording["prefix"]
        self._endings = self._choose_endings()
        self.score: Callable[[Sequence[Continuation]], np.ndarray] = scorer.score
        example = _EXAMPLE % len(self.words)
        self.wording = wording | {"example": scorer.chat_text + self.text(example)}
        self.context = self._most_words()

    def _choose_endings(self) -> Endings:
        """What to score for each word: as in `lm`, unless later text would change its tokens."""
        words, separator = self.words, self._separator
        trimmed = separator.rstrip(" ")  # A last space usually belongs to the next word.
        usual = endings_of(words, separator, words[0])
        self.scorer.continuations(self.text(_EXAMPLE[:1]), usual)  # It may refuse the words.
        others = [
            Endings([word + end for word in words], separator[len(end) :] + words[0])
            for end in (trimmed, separator)
        ]
        for endings in (usual, Endings(words, ""), *others):
            with suppress(InputError):
                if self._is_as_written(endings):
                    return endings
        raise InputError(
            "separator: these words share tokens with the next word, so they have no probability "
            "of their own; choose a separator that ends in a space"
        )

    def _is_as_written(self, endings: Endings) -> bool:
        return all(
            self.scorer.scores_what_is_written(
                self.text(np.array([before])),
                endings,
                [word + self._separator + following + self._separator for word in self.words],
            )
            for before in (0, 1)
            for following in self.words[:_FOLLOWING_WORDS]
        )

    def as_predictor(self) -> "TextPredictor":
        return TextPredictor(self)

    def text(self, tokens: np.ndarray) -> str:
        return self._prefix + "".join(self.words[each] + self._separator for each in tokens)

    def _continuations(self, tokens: np.ndarray) -> list[Continuation]:
        found = self.scorer.continuations(self.text(tokens), self._endings)
        longest, context = max(len(each.tokens) for each in found), self.scorer.context
        if context and longest - 1 > context:
            raise InputError(
                f"length: {len(tokens):,} words make {longest - 1:,} of the model's tokens, and "
                f"its context is {context:,}"
            )
        return found

    def _most_words(self) -> int | None:
        """How many fit in the context, if each is the longest."""
        if not self.scorer.context:
            return None
        texts = [self.text(np.full(n, each)) for each in range(len(self.words)) for n in (1, 9)]
        one, nine = np.reshape([len(t) for t in self.scorer.tokenize(texts)], (-1, 2)).T
        each = max(1, int(np.ceil((nine - one).max() / 8)))
        return max(1, int((self.scorer.context - one.max()) // each))

    def logs_after(self, prompts: Sequence[np.ndarray]) -> np.ndarray:
        """(prompts, words), in one tree."""
        wanted = [each for prompt in prompts for each in self._continuations(prompt)]
        with evaluation_mode(self.model), soft_cap_applied(self.model):
            logs = self.score(wanted).reshape(len(prompts), -1)
        if not np.isfinite(logs.max(axis=1)).all():
            raise RunError("the model gave none of the words any probability")
        return logs

    def logs(self, tokens: np.ndarray) -> np.ndarray:
        """(length, words), after every prefix of one prompt."""
        return self.logs_after([tokens[: t + 1] for t in range(len(tokens))])

    def forward(self, tokens: Tensor) -> Tensor:
        rows = checked_ids(tokens.cpu().numpy(), len(self.words))
        logs = np.array([self.logs(each) for each in rows])
        return torch.tensor(logs, dtype=torch.float32, device=tokens.device)

    def steps(self, prompt: np.ndarray) -> Steps | None:
        """How to extend a prompt token by token, if each word always adds the same few tokens."""
        now = self._continuations(prompt)
        path = now[0].tokens[:-1]
        if any(each.tokens[:-1] != path for each in now):
            return None
        longer = [self._continuations(np.r_[prompt, a])[0].tokens[:-1] for a in range(len(now))]
        if len(set(map(len, longer))) > 1 or any(each[: len(path)] != path for each in longer):
            return None
        pieces = np.array([each[len(path) :] for each in longer])
        return Steps(self.model, path, pieces, [each.tokens[-1] for each in now])

    def is_tokenized_as(self, steps: Steps, prompt: np.ndarray, later: np.ndarray) -> bool:
        found = self._continuations(np.r_[prompt, later])
        path = [*steps.prompt, *steps.pieces[later].ravel()]
        return [each.tokens for each in found] == [[*path, each] for each in steps.scored]


class TextPredictor(TokenPredictor):
    network: WordNetwork

    def __init__(self, network: WordNetwork) -> None:
        self.network, self.context, self.wording = network, network.context, network.wording
        self.last = self._last
        self._remembered: dict[bytes, np.ndarray] = {}
        self._versions: list[int] = []
        self._has_warned = False

    def _logs(self, tokens: Any) -> np.ndarray:
        """Remembered, since `elsewhere` and a comparison's fit ask for the same prompts."""
        given = checked_ids(tokens, len(self.network.words))
        # Training raises these.
        versions = [weight._version for weight in self.network.parameters()]
        logs = []
        is_full = len(self._remembered) * given.shape[-1] > _REMEMBERED_TOKENS
        if is_full or versions != self._versions:
            self._remembered, self._versions = {}, versions
        for row in np.atleast_2d(given):
            key = row.tobytes()
            if key not in self._remembered:
                self._remembered[key] = self.network.logs(row)
            logs.append(self._remembered[key])
        return np.reshape(logs, (*given.shape, -1))

    def __call__(self, tokens: Any) -> np.ndarray:
        logs = self._logs(tokens)
        share = 1 - np.exp(logsumexp(logs, axis=-1)).mean()
        if share > _MOST_ELSEWHERE and not self._has_warned:
            self._has_warned = True
            warn("on some prompts the model gives other words over 90% of its probability")
        return np.asarray(softmax(logs, axis=-1))

    def elsewhere(self, tokens: Any) -> np.ndarray:
        """The probability of none of the words, by (prompt, position)."""
        return np.asarray(np.maximum(-np.expm1(logsumexp(self._logs(tokens), axis=-1)), 0))

    def _last(self, tokens: np.ndarray) -> np.ndarray:
        """Sorted prompts share their beginnings, and so go through the model in small trees."""
        rows, places = np.unique(
            checked_ids(tokens, len(self.network.words)), axis=0, return_inverse=True
        )
        size = max(1, _TOKENS_IN_A_TREE // (2 * rows.shape[1]))
        logs = [
            self.network.logs_after(list(rows[i : i + size])) for i in range(0, len(rows), size)
        ]
        return np.asarray(softmax(np.concatenate(logs), axis=-1)[places.ravel()])

    def roll_out(self, prompt: np.ndarray, uniforms: np.ndarray) -> np.ndarray | None:
        if (steps := self.network.steps(prompt)) is None:
            return None
        later = roll_out(steps, uniforms)
        if later is None or not all(
            self.network.is_tokenized_as(steps, prompt, each[:-1]) for each in later
        ):
            return None
        return later
