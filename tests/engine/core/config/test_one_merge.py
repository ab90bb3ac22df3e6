"""A key means the same in a file, in `--set`, on a sweep's axis and in a stored config."""

import json
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import iclbayes
from engine.core.config.documents import in_sections, leaves, to_json
from engine.core.config.schema import declared_keys
from engine.core.config.stack import load_stack
from engine.core.config.value_types import parts_of
from engine.regression.config.resolve import resolve
from engine.sweeps.grid import load_grid
from iclbayes import InputError
from iclbayes.cli.shared import changed_config
from iclbayes.experiments import experiment_grid
from iclbayes.problems import PROBLEMS
from iclbayes.training_configs import load_train_config
from lightning_models.training.settings import TrainSettings
from lightning_models.training.train import with_draws
from tests.lightning_models.training import tiny

pytestmark = pytest.mark.filterwarnings("ignore::iclbayes.InputWarning")

REGRESSION = [
    {},
    {"prior": {"preset": "random", "components": 2, "sigma_y": 2}, "task": {"prior": "own"}},
    {
        "prior": {"preset": "gaussian-tasks", "dim": 3, "components": 2},
        "task": {"prior": {"preset": "gaussian-tasks", "seed": 1}, "shift": "scaled-x"},
    },
]
# By problem: its own configs, and its sections of a training config.
OWN = {
    "regression": REGRESSION,
    "ginc": [tiny.GINC],
    "markov": [{"markov": {"states": 3, "chains": 2}}],
    "urns": [{"urns": {"colours": 3, "urns": 2}, "length": 9}],
    "gp": [{"gp": {"dim": 2}}, {"preset": "gp-pfn"}],
    "ngram": [{"ngram": {"order": 2}}],
    "switching": [{"switching": {"symbols": 3}}],
    "hmm": [{"hmm": {"x": 0.1}}],
}
SECTIONS = {
    "regression": REGRESSION,
    "ginc": [{"ginc": tiny.GINC}],
    "markov": OWN["markov"],
    "urns": [{"urns": {"colours": 3}}],
    "gp": [{"gp": {"dim": 2}}],
    **{name: OWN[name] for name in ("ngram", "switching", "hmm")},
}
RUNS = [
    {},
    {"network": {"architecture": "lstm"}},
    {"preset": "paper-raventos", "curriculum": True},
    {"preset": "regression-lstm-close", "curriculum": {"first_dim": 2}},
]
LISTS = {
    "mu": [[[1, 0, 0], [0, 1, 0]], [1, 0, 0]],
    "w": [[[0, 0, 1], [0, 1, 1]], [0, 1, 1]],
    "weights": [[1, 3], [1, 2, 3, 4], "random"],
    "w_covariance": [[1, 2, 3]],
    "x_covariance": [[1, 2, 3]],
    "query_shift": [1, [1, 0, 2]],
    "k": ["0..3", [2, 5]],
    "example_length": [[2, 4]],
    "n_examples": ["0..2"],
    "predictors": ["ridge", ["lasso", "ridge"]],
    "transitions": [np.full((2, 3, 3), 1 / 3).tolist()],
    "probabilities": [[[0.2, 0.3, 0.5], [0.5, 0.5, 0]]],
    "start": [[0.2, 0.3, 0.5]],
    "memory": [[[0, 1], [0, 2]]],
    "entity_transition": [[[1]]],
    "property_transition": [[[[0.5, 0.5], [0.5, 0.5]]]],
    "architecture": ["transformer", "lstm", "linear-attention"],
    "emissions": [[[0.5, 0.5]] * 3],
    "x_range": [[0, 3]],
    "kernels": [[{"kind": "matern32", "length": [1, 2]}]],
    "run": ["elsewhere"],
    "checksum": ["sha256:0"],
}


def values_of(key, field):
    """Values that a key takes. A new key of another type needs an entry in `LISTS`."""
    parts = list(parts_of(field))
    if names := [name for part in parts if get_origin(part) is Literal for name in get_args(part)]:
        return st.sampled_from([name for name in names if name != "sparse"])  # That one is slow.
    if (name := key.rpartition(".")[2]) in LISTS:
        return st.sampled_from(LISTS[name])
    if bool in parts:
        return st.booleans()
    assert int in parts or float in parts, key
    return st.sampled_from([2, 4, 8] if int in parts else [0.25, 0.5, 1.0])


def leaf_keys(schema, prefix=""):
    keys = declared_keys(schema)
    sections = {key.rpartition(".")[0] for key in keys}
    return {prefix + key: field for key, field in keys.items() if key not in sections}


def cases():
    """The keys that only the user's code gives a meaning are left to its own tests."""
    for problem in (each for each in PROBLEMS if each.name in OWN):
        own = leaf_keys(problem.schema)
        runs = ["risk", "evaluate"] if problem.name == "regression" else ["evaluate"]
        for run in runs:
            yield from ((run, problem.name, key, field) for key, field in own.items())
        if problem.name == "ginc":
            in_training = leaf_keys(problem.schema, "ginc.")
        else:
            in_training = {k: f for k, f in own.items() if k.split(".")[0] in problem.sections}
        yield from (("train", problem.name, key, field) for key, field in in_training.items())
    for key, field in leaf_keys(TrainSettings).items():
        if key not in ("network.options", "network.code"):
            yield "train", "", key, field


def resolved(run, config):
    if run == "train":
        return with_draws(load_train_config(config), None).settings()
    if run == "risk":
        return iclbayes.load_config(config).settings()
    problem = iclbayes.load_problem(config)
    return PROBLEMS.built_in_of(problem).evaluation_settings(problem)


def resolved_point(run, config):
    if run == "risk":
        return resolve(load_grid(config).layer(0)).settings()
    work = experiment_grid(run, load_stack(config), {}).work(0)
    return work.config.settings() if run == "train" else work.settings


def attempt(function, *arguments):
    """The resolved config as JSON's own types, or None for a refusal."""
    try:
        return json.loads(to_json(function(*arguments)))
    except InputError:
        return None


def with_value(config, key, value):
    """The config as its owner would edit it, where a name stands for a section too."""
    kept = {k: v for k, v in leaves(config) if not key.startswith(f"{k}.")}
    return in_sections({**kept, key: value})


def assert_same(one, other):
    one, other = dict(leaves(one)), dict(leaves(other))
    assert one.keys() == other.keys()
    for key, value in one.items():
        if isinstance(value, list) and np.array(value).dtype.kind == "f":
            np.testing.assert_allclose(other[key], value, rtol=1e-14, err_msg=key)
        else:
            assert other[key] == value, key


@pytest.mark.parametrize("run", ["risk", "evaluate", "train"])
def test_every_route_gives_the_same_resolved_config_or_a_refusal(run, tmp_path):
    path, accepted = tmp_path / "config.json", set()

    def written(config):
        path.write_text(json.dumps(config))
        return str(path)

    keys = [case[1:] for case in cases() if case[0] == run]
    for problem, key, field in keys:
        bases = (SECTIONS if run == "train" else OWN).get(problem, RUNS)

        @settings(max_examples=2)
        @given(st.just((problem, key)), st.sampled_from(bases), values_of(key, field))
        def check(case, base, value):
            key = case[1]
            change = [f"{key}={json.dumps(value)}"]
            found = [
                attempt(resolved, run, written(with_value(base, key, value))),
                attempt(resolved, run, changed_config(written(base), change)),
                attempt(resolved_point, run, written({**base, "sweep": {key: [value]}})),
            ]
            # A later layer replaces other spellings, which a file refuses, and never the reverse.
            assert found[1] is not None or found[0] is None
            for each in filter(None, found):
                accepted.add(case)
                assert_same(found[1], each)
            if found[1]:
                assert_same(found[1], json.loads(to_json(resolved(run, written(found[1])))))

        check()
    assert len(accepted) > 0.7 * len(keys)
