"""Training configs for our table of problems. Nothing here imports torch."""

from functools import partial

from pydantic import Field

from engine.core.config.schema import declared_keys
from iclbayes.problems import PROBLEMS
from lightning_models.training import loading
from lightning_models.training.settings import TrainSettings

# Every key of a training config. The problems' own keys lie under their sections.
KEYS = {
    "preset": Field(description="The settings to start from"),
    **{key: Field(description=text) for key, text in PROBLEMS.sections.items()},
    **declared_keys(TrainSettings),
}

load_train_config = partial(loading.load_train_config, PROBLEMS)
