"""Our other packages have common names, which a user's own module can hide."""

import importlib.util
from pathlib import Path


def check_not_hidden(*packages: str) -> None:
    """Raise an ImportError that names the file in the way, without running that file."""
    home = Path(__file__).resolve().parents[1]
    for package in packages:
        spec = importlib.util.find_spec(package)
        origin = spec and spec.origin
        if origin and Path(origin).resolve() != home / package / "__init__.py":
            raise ImportError(
                f"{origin} hides the package '{package}', which is part of iclbayes. "
                "Rename it, or run from another folder."
            )
