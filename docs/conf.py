"""Sphinx's settings for `make docs`. The pages are Markdown that also reads well as it is."""

import re
from pathlib import Path
from typing import Any

import jupytext

import iclbayes

project = "iclbayes"
release = iclbayes.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 4
autodoc_typehints = "none"  # The docstrings give the types in words.
napoleon_use_ivar = True
default_role = "code"

_EARLIER_NAMES = ("GincData", "GincModule", "RegressionData", "ginc_predictor")  # Listed last.


def _complete(app: Any, page: str, source: list[str]) -> None:
    """Add what is generated: the tutorial from its script, and the API from its docstrings."""
    if page == "tutorial":
        notebook = jupytext.read(Path(__file__).parents[1] / "examples" / "tutorial.py")
        for cell in notebook.cells[1:]:
            is_code = cell.cell_type == "code"
            source[0] += f"\n```python\n{cell.source}\n```\n" if is_code else f"\n{cell.source}\n"
    if page == "api":
        names = [name for name in iclbayes.__all__ if name != "__version__"]
        source[0] = re.sub(rf"(?<!\[)`({'|'.join(names)})`", r"{py:obj}`~iclbayes.\1`", source[0])
        directives = (
            f".. autoclass:: iclbayes.{name}\n   :members:"
            if isinstance(getattr(iclbayes, name), type)
            else f".. autofunction:: iclbayes.{name}"
            for name in sorted(names, key=lambda name: (name in _EARLIER_NAMES, name.lower()))
        )
        source[0] += "\n## Reference\n\n```{eval-rst}\n" + "\n\n".join(directives) + "\n```\n"


def setup(app: Any) -> None:
    app.connect("source-read", _complete)
