"""The log probability of every label after every prompt, in one forward pass.

The prompts for different k share a prefix, and so do a prompt's labels. Their tokens therefore form
a prefix tree, which goes through the model once, under a mask that shows each token only its
ancestors. If a model would score such a tree wrongly, each path gets an ordinary forward pass.
"""

import inspect
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.core.errors import InputError, RunError, quoted
from engine.core.progress import LOG
from lightning_models.analysis.language.tasks import Endings
from lightning_models.analysis.language.tree_limits import NO_TREES, tree_limits
from lightning_models.networks.hugging_face import PLAIN_PASS, context_of, has_soft_cap

_MAX_NODES = 2**14  # The mask's size is the square of the number of nodes.
_ROWS_OF_LOGITS = 256
_SAMPLE_TEXT = "a 1"


class Continuation(NamedTuple):
    """A prompt and one label, tokenized together. The tokens from `start` on are scored."""

    tokens: list[int]
    start: int


class Tree:
    def __init__(self, continuations: Sequence[Continuation]) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []  # -1 for a first token.
        self.depths: list[int] = []
        children: dict[tuple[int, int], int] = {}
        scored = []  # Rows of (continuation, node, the token that follows that node).
        for index, (tokens, start) in enumerate(continuations):
            node = -1
            for depth, token in enumerate(tokens[:-1]):
                parent, node = node, children.setdefault((node, token), len(self.tokens))
                if node == len(self.tokens):
                    self.tokens.append(token)
                    self.parents.append(parent)
                    self.depths.append(depth)
                if depth + 1 >= start:
                    scored.append((index, node, tokens[depth + 1]))
        self.scored = np.array(scored)

    def ancestors(self) -> np.ndarray:
        """Return a matrix whose entry [i, j] says whether node j is node i or an ancestor of it."""
        found = np.eye(len(self.tokens), dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                found[node] |= found[parent]
        return found


def _shared(first: list[int], second: list[int]) -> int:
    """Return the length of the common prefix."""
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _on_longest_paths(by_path: dict[tuple[int, ...], list[int]]) -> list[list[int]]:
    """Join the groups whose path begins another's, since one plain pass scores them all."""
    groups: list[list[int]] = []
    longer: tuple[int, ...] = ()
    for path in sorted(by_path, reverse=True):
        if longer[: len(path)] != path:
            groups.append([])
        groups[-1] += by_path[path]
        longer = path
    return groups


class Scorer:
    def __init__(self, model: Any, tokenizer: Any, start_token: bool | None = None) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.context = context_of(model)
        self._limits = tree_limits(model)
        # Some models also keep a causal mask of their own, which is as large as their context.
        self._most_nodes = min(self._limits.nodes, self.context or _MAX_NODES, _MAX_NODES)
        self._has_noted_plain_passes = False
        self._weight = model.get_input_embeddings().weight
        self._picks_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        if self._encode([_SAMPLE_TEXT]) == [[]]:
            raise InputError("tokenizer: is empty, so its files are missing; name another")
        self.chat_text = ""  # The text of the start tokens, if they open a chat.
        self.start_tokens = [] if start_token is False else self._usual_start()
        if start_token and not self.start_tokens:
            if tokenizer.bos_token_id is None:
                raise InputError("start_token: this tokenizer has none")
            self.start_tokens = [tokenizer.bos_token_id]

    def open_chat(self, message: str) -> None:
        """Start every prompt with this message from the user, and the start of a reply."""
        tokenizer = self.tokenizer
        if not getattr(tokenizer, "chat_template", None):
            raise InputError("chat: this tokenizer has no chat template")
        for text, token in tokenizer.get_added_vocab().items():
            if text.strip() and text in message and self._encode([text]) != [[token]]:
                raise InputError(f"prefix: holds {quoted(text)}, which a chat takes for its own")
        conversation = [{"role": "user", "content": message}]
        self.chat_text = tokenizer.apply_chat_template(
            conversation, add_generation_prompt=True, tokenize=False
        )
        options = {"add_special_tokens": False, "split_special_tokens": False}
        self.start_tokens = list(tokenizer(self.chat_text, **options)["input_ids"])

    def _usual_start(self) -> list[int]:
        """Return the special tokens that the tokenizer puts before a text.

        We leave out any that it puts after a text, since those would end the prompt.
        """
        (bare,), (full,) = (self._encode([_SAMPLE_TEXT], special) for special in (False, True))
        for at in range(len(full)):
            if full[at : at + len(bare)] == bare:
                return full[:at]
        raise InputError(
            "start_token: cannot tell which tokens this tokenizer starts a text with; give "
            "start_token=False, or --no-start-token"
        )

    def _encode(self, texts: list[str], special: bool = False) -> list[list[int]]:
        options = {"add_special_tokens": special, "return_attention_mask": False, "verbose": False}
        # A text that spells a special token stays text. Mistral's own backend always does that,
        # and refuses the option.
        if all(kind.__name__ != "MistralCommonBackend" for kind in type(self.tokenizer).__mro__):
            options["split_special_tokens"] = True
        return list(self.tokenizer(texts, **options)["input_ids"])

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        return [self.start_tokens + tokens for tokens in self._encode(texts)]

    def continuations(self, prompt: str, endings: Endings) -> list[Continuation]:
        """Tokenize the prompt with each label.

        A label may merge with the prompt's last token, so scoring starts at the first token that
        differs among these texts and the bare prompt.
        """
        bare, *whole = self.tokenize([prompt, *(prompt + ending for ending in endings.texts)])
        if endings.next_example:
            # A separator may be tokenized differently at the end of a text than between two
            # examples.
            longer = self.tokenize([prompt + e + endings.next_example for e in endings.texts])
            whole = [
                tokens[: min(_shared(tokens, alone) + 1, len(alone))]
                for tokens, alone in zip(longer, whole, strict=True)
            ]
        # The first and last in sorted order have the shortest common prefix.
        shared = _shared(min(bare, *whole), max(bare, *whole))
        start = min(shared, min(map(len, whole)) - 1)
        if start < 1:
            raise InputError(
                f"the prompt {quoted(prompt)} has no token before its label; give a prefix"
            )
        self._check_labels([tokens[start:] for tokens in whole], endings.texts)
        if (needed := max(map(max, whole))) >= len(self._weight):
            raise InputError(
                f"tokenizer: gives id {needed}, and the model has only {len(self._weight)} ids"
            )
        return [Continuation(tokens, start) for tokens in whole]

    def scores_what_is_written(self, prompt: str, endings: Endings, texts: list[str]) -> bool:
        """Whether each label is scored in the tokens that it has where more text follows."""
        written = self.tokenize([prompt + text for text in texts])
        pairs = zip(self.continuations(prompt, endings), written, strict=True)
        return all(tokens[: len(scored.tokens)] == scored.tokens for scored, tokens in pairs)

    def _check_labels(self, scored: list[list[int]], texts: list[str]) -> None:
        """Refuse labels that the tokenizer keeps from competing fairly."""
        for tokens, text in zip(scored, texts, strict=True):
            if self.tokenizer.unk_token_id in tokens:
                raise InputError(f"the tokenizer has no tokens for {quoted(text)}")
        for (first, text), (second, other) in pairwise(sorted(zip(scored, texts, strict=True))):
            if first == second:
                raise InputError(f"the tokenizer reads {quoted(text)} and {quoted(other)} alike")
            if first == second[: len(first)]:
                raise InputError(
                    f"the tokenizer reads {quoted(text)} as the beginning of {quoted(other)}, so "
                    "the first would always win. Use a separator that it keeps, or other labels"
                )

    def check_fits(self, tokens: int, k: int) -> None:
        if self.context and tokens > self.context:
            raise InputError(
                f"k: at {k}, a prompt and its label have {tokens:,} tokens, and the model's "
                f"context is {self.context:,}. Use a smaller k"
            )

    def score(self, continuations: Sequence[Continuation]) -> np.ndarray:
        # Labels that differ only in their last token share a path, and so a plain pass.
        by_path: dict[tuple[int, ...], list[int]] = {}
        for index, each in enumerate(continuations):
            by_path.setdefault(tuple(each.tokens[:-1]), []).append(index)
        longest = min(self._limits.path, self._most_nodes)
        short = [group for path, group in by_path.items() if len(path) <= longest]
        long = _on_longest_paths({p: group for p, group in by_path.items() if len(p) > longest})
        if len(long) > 1:
            self._note_plain_passes(longest)
        found = np.empty(len(continuations))
        passes = ([short] if short else []) + [[group] for group in long]
        while passes:
            groups = passes.pop()
            indices = [index for group in groups for index in group]
            tree = Tree([continuations[index] for index in indices])
            if len(groups) == 1 or len(tree.tokens) <= self._most_nodes:
                found[indices] = self._scores(tree, is_path=len(groups) == 1)
            else:
                passes += [groups[: len(groups) // 2], groups[len(groups) // 2 :]]
        if np.isnan(found).any():
            raise RunError("the model gave NaN; try the dtype float32")
        return found

    def score_alone(self, continuation: Continuation) -> float:
        """Score one continuation in an ordinary forward pass, with no tree."""
        return float(self._scores(Tree([continuation]), is_path=True)[0])

    def is_safe_as_one_tree(self, continuations: Sequence[Continuation]) -> bool:
        """Whether one tree gives the right scores, even with the library's default attention."""
        tree = Tree(continuations)
        is_within = max(tree.depths) < self._limits.path and len(tree.tokens) <= self._limits.nodes
        return is_within and not has_soft_cap(self.model)

    def _note_plain_passes(self, longest: float) -> None:
        if not self._has_noted_plain_passes:
            self._has_noted_plain_passes = True
            which = "" if self._limits == NO_TREES else f" of over {longest:,} tokens"
            LOG.info(
                "This model cannot share a pass between prompts%s, so it will be slower.", which
            )

    def _tree_inputs(self, tree: Tree) -> dict[str, Tensor]:
        hidden = torch.from_numpy(~tree.ancestors()).to(self._weight.device)
        mask = self._weight.new_zeros(hidden.shape).masked_fill(
            hidden, torch.finfo(self._weight.dtype).min
        )
        positions = torch.tensor([tree.depths], device=mask.device)
        return {"attention_mask": mask[None, None], "position_ids": positions}

    @torch.inference_mode()
    def _scores(self, tree: Tree, is_path: bool) -> np.ndarray:
        owners, nodes, following = tree.scored.T
        distinct, rows = np.unique(nodes, return_inverse=True)
        device = self._weight.device
        inputs = {"input_ids": torch.tensor([tree.tokens], device=device), **PLAIN_PASS}
        if is_path:
            # Counted from the end, since prompt tuning puts tokens of its own in front.
            from_end = distinct - len(tree.tokens)
            options = {"logits_to_keep": -int(from_end[0])} if self._picks_logits else {}
            logits = self.model(**inputs, **options).logits[0, torch.from_numpy(from_end)]
        else:
            inputs |= self._tree_inputs(tree)
            kept = torch.from_numpy(distinct).to(device)
            if self._picks_logits:
                logits = self.model(**inputs, logits_to_keep=kept).logits[0]
            else:
                logits = self.model(**inputs).logits[0, kept]
        totals = torch.cat([part.float().logsumexp(-1) for part in logits.split(_ROWS_OF_LOGITS)])
        logs = logits[rows, following].float() - totals[rows]
        return np.bincount(owners, logs.cpu().double().numpy())
