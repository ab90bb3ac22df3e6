"""What can be wrong with an installation: a hidden package, or a missing extra."""

import importlib.util
from pathlib import Path

# By extra: its packages, and how a message names them.
_EXTRAS = {
    "train": (("torch", "pytorch_lightning"), "torch and Lightning"),
    "hf": (("torch", "pytorch_lightning", "transformers"), "torch and transformers"),
}


def check_not_hidden(*packages: str) -> None:
    """Our packages have common names. Name a user's file that hides one, without running it."""
    home = Path(__file__).resolve().parents[1]
    for package in packages:
        spec = importlib.util.find_spec(package)
        origin = spec and spec.origin
        if origin and Path(origin).resolve() != home / package / "__init__.py":
            raise ImportError(
                f"{origin} hides the package '{package}', which is part of iclbayes. "
                "Rename it, or run from another folder."
            )


def missing_extra(module: str) -> str | None:
    """The extra that one of our modules needs, if it is not installed."""
    if not module.startswith(("lightning_models", "iclbayes.networks", "iclbayes.data_modules")):
        return None
    extra = "hf" if ".language." in module else "train"
    return None if all(map(importlib.util.find_spec, _EXTRAS[extra][0])) else extra


def require_extra(what: str, module: str) -> None:
    if extra := missing_extra(module):
        from engine.core.errors import MissingExtraError

        raise MissingExtraError(
            f"{what} needs {_EXTRAS[extra][1]}: pip install 'iclbayes[{extra}]'"
        )


def require_training(what: str) -> None:
    require_extra(what, "lightning_models")
