"""The docs' tables of config keys, from the schemas. To rewrite them: `make key-tables`."""

import re

from engine.core.config.printing import value_text
from engine.core.config.schema import Section, choices_of, declared_keys
from engine.core.config.value_types import range_of
from engine.gp.settings import GpConfig
from engine.pools.settings import MarkovConfig, UrnConfig
from engine.regression.config.settings import RiskSettings
from engine.sequences.settings import ContextTreeConfig, NgramConfig, SwitchingConfig
from hmm_ginc.any_hmm.settings import HmmConfig
from hmm_ginc.settings import GincSettings
from iclbayes.training_configs import KEYS
from tests.support import ROOT


def section_keys(*schemas):
    return {
        key: field for each in schemas for key, field in declared_keys(each).items() if "." in key
    }


PAGES = {
    "regression.md": [declared_keys(RiskSettings)],
    "ginc.md": [declared_keys(GincSettings)],
    "sequences.md": [
        {key: field for key, field in declared_keys(MarkovConfig).items() if key != "preset"},
        section_keys(UrnConfig),
        section_keys(NgramConfig, ContextTreeConfig, SwitchingConfig, HmmConfig),
    ],
    "gaussian-processes.md": [section_keys(GpConfig)],
    "training.md": [KEYS],
}
TABLE = re.compile(r"^\| Key \|.* Allowed \| Meaning \|\n(\|.*\n)*", re.MULTILINE)


def table(page, keys):
    has_defaults = page != "training.md"  # There they are each preset's own.
    rows = [["Key", "Default", "Allowed", "Meaning"], ["---"] * 4]
    for key, field in keys.items():
        if isinstance(field.default, Section) or key.startswith("task.prior."):
            continue
        is_set = has_defaults and field.default is not None
        default = f"`{value_text(field.default, field)}`" if is_set else ""
        choices = ", ".join(f"`{name}`" for name in choices_of(field) if "preset" not in key)
        allowed = range_of(field) or choices or ("true, false" if field.annotation is bool else "")
        rows.append([f"`{key}`", default, allowed, field.description])
    rows = (row if has_defaults else [row[0], *row[2:]] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def with_tables(page):
    tables = (table(page, keys) for keys in PAGES[page])
    return TABLE.sub(lambda _: next(tables), (ROOT / "docs" / page).read_text())


if __name__ == "__main__":
    for name in PAGES:
        (ROOT / "docs" / name).write_text(with_tables(name))
