"""The table of architectures. A new one needs its module and a row here. No torch is imported."""

import pkgutil
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from engine.core.config.options import parameters_of, resolved_options, unknown_options
from engine.core.errors import MismatchError
from engine.problems.own_code import OwnCode

# The keys under `network` that size a network. Each architecture takes some of them.
SIZE_KEYS = ("layers", "width", "heads", "feed_forward", "embedding", "positions", "dropout")
_INPUT_KEYS = ("dim", "vocabulary")
_FROM_THE_RUN = (*_INPUT_KEYS, "context", "outputs")


class Architecture(NamedTuple):
    maker: Any  # Its class, or where that is, as "module:name".
    # Those of `SIZE_KEYS` that it takes. With None, it takes those that its signature names, and
    # also `network.options`.
    keys: tuple[str, ...] | None = None
    sized_like: str = "transformer"  # The CPU presets PROBLEM-NAME give its sizes and training.
    has_context: bool = True  # Whether the class takes `context`, the most tokens it will get.
    is_recurrent: bool = False  # Then torch cannot compile it, and cuDNN has no bf16 for it.
    check: Callable[[Mapping[str, Any]], None] = lambda sizes: None  # Refuses sizes that clash.
    takes_options: bool = False
    code: str | None = None  # The digest of a user's class.

    @property
    def network_class(self) -> Any:
        return pkgutil.resolve_name(self.maker) if isinstance(self.maker, str) else self.maker

    @property
    def unused_keys(self) -> list[str]:
        """The keys of a training config that do not apply to it."""
        unused = [f"network.{key}" for key in SIZE_KEYS if key not in (self.keys or ())]
        return unused + ["device.compile"] * self.is_recurrent

    def unknown_options(self, given: Collection[str]) -> dict[str, str]:
        if not self.takes_options:
            return dict.fromkeys(given, "this architecture takes no options")
        return unknown_options(self.network_class, given, _FROM_THE_RUN)

    def resolved_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if not self.takes_options:
            return {}
        return resolved_options(self.network_class, given, (*_FROM_THE_RUN, *(self.keys or ())))

    def build(
        self,
        inputs: Mapping[str, int],
        settings: Mapping[str, Any],
        context: int | None,
        outputs: int,
    ) -> Any:
        """`inputs` and `context` describe the tokens, and `settings` is the config's `network`."""
        parameters, takes_any = parameters_of(self.network_class)
        (kind,) = inputs
        named = [parameters[key] for key in _INPUT_KEYS if key in parameters]
        needs_the_other = any(not takes_any or each.default is each.empty for each in named)
        if kind not in parameters and needs_the_other:
            problem = f"{settings['architecture']} has no argument {kind}, which this problem needs"
            raise MismatchError("network.architecture", problem)
        offered = {**dict.fromkeys(_INPUT_KEYS), **inputs, "context": context}
        offered |= {key: settings[key] for key in self.keys or ()}
        if outputs > 1 and "outputs" not in parameters and not takes_any:
            problem = (
                f"needs {outputs} numbers for each token, so give {settings['architecture']} an "
                "argument outputs, for the width of its last layer"
            )
            raise MismatchError("network.output", problem)
        offered |= {"outputs": outputs} if outputs > 1 or "outputs" in parameters else {}
        arguments = {}
        for name, value in offered.items():
            is_named = name in parameters
            is_required = is_named and parameters[name].default is parameters[name].empty
            if is_required or (value is not None and (is_named or takes_any)):
                arguments[name] = value
        return self.network_class(**arguments, **(settings["options"] or {}))


def check_heads(sizes: Mapping[str, Any]) -> None:
    heads, positions = sizes["heads"], sizes["positions"]
    step = heads * (2 if positions == "rotary" else 1)
    if sizes["width"] % step:
        problem = f"expected a multiple of {step}, for {heads} {positions} heads"
        raise MismatchError("width", problem)


_ATTENTION_KEYS = ("layers", "width", "heads", "positions", "dropout")
ARCHITECTURES = {
    "transformer": Architecture(
        "lightning_models.networks.transformer:Transformer",
        (*_ATTENTION_KEYS, "feed_forward"),
        check=check_heads,
    ),
    "lstm": Architecture(
        "lightning_models.networks.lstm:LSTM",
        ("layers", "width", "embedding", "feed_forward", "dropout"),
        sized_like="lstm",
        has_context=False,
        is_recurrent=True,
    ),
    "attention-only": Architecture(
        "lightning_models.networks.attention:AttentionOnly", _ATTENTION_KEYS, check=check_heads
    ),
    "linear-attention": Architecture(
        "lightning_models.networks.attention:LinearAttention", _ATTENTION_KEYS, check=check_heads
    ),
    "hugging-face": Architecture("lightning_models.networks.from_config:HuggingFaceNetwork"),
}


def find_architecture(code: OwnCode, name: str, options: Mapping[str, Any]) -> Architecture:
    """One of ours, or else the user's class of that name."""
    if name in ARCHITECTURES:
        found = ARCHITECTURES[name]
    else:
        supplied = code.get("architecture", name, "architecture", ARCHITECTURES)
        found = Architecture(supplied.value, code=supplied.digest)
    if found.keys is not None:
        return found
    parameters, takes_any = parameters_of(maker := found.network_class)
    unused = {*options, *(maker.unused_sizes(options) if name in ARCHITECTURES else ())}
    keys = tuple(key for key in SIZE_KEYS if key in parameters and key not in unused)
    has_context = "context" in parameters or takes_any
    return found._replace(keys=keys, has_context=has_context, takes_options=True)
