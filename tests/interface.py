"""The public interface as plain data, to hold it against a release's.

To record a release: `python -m tests.interface > tests/data/interface-COMMIT.json`.
"""

import dataclasses
import hashlib
import inspect
import json

import typer

import iclbayes
from engine.core.config.schema import declared_keys
from engine.pools.settings import MarkovConfig, UrnConfig
from engine.regression.config.settings import RiskSettings
from hmm_ginc.settings import GincSettings
from iclbayes.cli import app
from iclbayes.training_configs import load_train_config
from lightning_models.training.settings import SweptComparison, TrainSettings

PACKAGES = ("engine", "hmm_ginc", "lightning_models", "iclbayes")


def parameters(function):
    """Each parameter as its name, its kind and its default."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """The public attributes that our own classes give it."""
    ours = [base for base in cls.__mro__ if base.__module__.split(".")[0] in PACKAGES]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    return sorted(name for name in names if not name.startswith("_"))


def commands(command, path="iclbayes"):
    flags = [each for each in command.params if each.param_type_name == "option"]
    found = {
        path: {
            "flags": sorted(name for flag in flags for name in flag.opts),
            "arguments": len(command.params) - len(flags),
        }
    }
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def digest(settings):
    """Rounded, so that the last bit of a square root or an exponential does not matter."""
    text = json.dumps(settings, default=lambda array: array.tolist())
    rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.9g}"))
    return hashlib.sha256(json.dumps(rounded, sort_keys=True).encode()).hexdigest()[:16]


def describe():
    public = {name: getattr(iclbayes, name) for name in iclbayes.__all__}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    loaders = {
        "risk": iclbayes.load_config,
        "ginc generate": iclbayes.load_ginc,
        "train": load_train_config,
    }
    loaders["evaluate"] = iclbayes.load_problem
    schemas = {"risk": RiskSettings, "ginc": GincSettings, "train": TrainSettings}
    schemas |= {"markov": MarkovConfig, "urns": UrnConfig, "sweep of train": SweptComparison}
    return {
        "names": sorted(public),
        "parameters": {
            name: parameters(value)
            for name, value in public.items()
            if callable(value) and not name.endswith(("Error", "Warning"))
        },
        "members": {name: members(cls) for name, cls in classes.items()},
        "commands": commands(typer.main.get_command(app)),
        "keys": {name: list(declared_keys(schema)) for name, schema in schemas.items()},
        "presets": {
            name: digest(load(preset=name).settings())
            for command, load in loaders.items()
            for name in iclbayes.presets()[command]
        },
    }


if __name__ == "__main__":
    print(json.dumps(describe(), separators=(",", ":")))
