"""The table of architectures. A new one needs its module and a row here. No torch is imported."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from engine.core.errors import MismatchError

# The keys under `network` that size a network. Each architecture takes some of them.
SIZE_KEYS = ("layers", "width", "heads", "feed_forward", "embedding", "positions", "dropout")


class Architecture(NamedTuple):
    module: str  # Where its class is, as "module:name".
    keys: tuple[str, ...]  # Those of `SIZE_KEYS` that the class takes.
    sized_like: str  # The CPU presets PROBLEM-NAME that give its default sizes and training.
    has_context: bool = True  # Whether the class takes `context`, the most tokens it will get.
    is_recurrent: bool = False  # Then torch cannot compile it, and cuDNN has no bf16 for it.
    check: Callable[[Mapping[str, Any]], None] = lambda sizes: None  # Refuses sizes that clash.

    @property
    def unused_keys(self) -> list[str]:
        """The keys of a training config that do not apply to it."""
        unused = [f"network.{key}" for key in SIZE_KEYS if key not in self.keys]
        return unused + ["device.compile"] * self.is_recurrent

    def build(
        self, inputs: Mapping[str, int], sizes: Mapping[str, Any], context: int | None
    ) -> Any:
        arguments = {**inputs, **{key: sizes[key] for key in self.keys}}
        limit = {"context": context} if self.has_context else {}
        return pkgutil.resolve_name(self.module)(**arguments, **limit)


def check_heads(sizes: Mapping[str, Any]) -> None:
    heads, positions = sizes["heads"], sizes["positions"]
    step = heads * (2 if positions == "rotary" else 1)
    if sizes["width"] % step:
        raise MismatchError(
            "width", f"expected a multiple of {step}, for {heads} {positions} heads"
        )


ARCHITECTURES = {
    "transformer": Architecture(
        "lightning_models.networks.transformer:Transformer",
        ("layers", "width", "heads", "feed_forward", "positions", "dropout"),
        sized_like="transformer",
        check=check_heads,
    ),
    "lstm": Architecture(
        "lightning_models.networks.lstm:LSTM",
        ("layers", "width", "embedding", "feed_forward", "dropout"),
        sized_like="lstm",
        has_context=False,
        is_recurrent=True,
    ),
}
