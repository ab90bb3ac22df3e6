"""A tiny result of every kind, and tiny sweeps, made through the public API alone.

To record them as a release makes them, check that release out, and from its folder run
`python PATH/tiny_results.py tests/data/saved-COMMIT.tar.xz`. Its own tests supply the tiny models.
"""

import shutil
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch

import iclbayes
from tests.lightning_models.networks import tiny as tiny_models
from tests.lightning_models.training import tiny
from tests.support import DATA

GINC = {**tiny.GINC, "prompts": {"example_length": [3], "n_examples": [0, 2], "count": 20}}
URNS = {"urns": {"colours": 3, "urns": 4}, "length": 5, "prompts": 30}
CHAINS = {"markov": {"states": 3, "chains": 4}, "length": 5, "prompts": 30}
RUNS = DATA / "half-run-v1"
_TRAINING = {
    "run": "train",
    "network": {"layers": 1, "width": 4, "feed_forward": 4},
    "data": {"length": 4, "batch_size": 4, "validation_size": 4},
    "training": {"steps": 2, "snapshots": 1},
    "device": {"accelerator": "cpu", "threads": 1},
    "compare": {"prompts": 4},
}
SWEEPS = {
    "regression": {
        **_TRAINING,
        "prior": {"preset": "gaussian-tasks", "dim": 2},
        "task": {"prior": {"preset": "gaussian-tasks", "seed": 1}},
        "curriculum": {"first_dim": 1, "first_length": 2},
        "sweep": {"prior.components": [2], "network.architecture": ["transformer", "lstm"]},
    },
    "urns": {**_TRAINING, "preset": "urns-lstm", "sweep": {"urns.urns": [2], "seed": [1]}},
    "ginc": {**_TRAINING, "ginc": GINC, "sweep": {"ginc.model.concepts": [3]}},
    "evaluations": {"run": "evaluate", **URNS, "sweep": {"urns.alpha": [0.5, 2]}},
}
OWN_DATA_RUN = {key: _TRAINING[key] for key in ("network", "data", "training", "device")}


def own_data(rng, prompts, length):
    x = rng.standard_normal((prompts, length, 3))
    return x, x.sum(axis=2)


class Coin:
    """A user's own problem: flips of a coin whose bias is uniform."""

    inputs = {"vocabulary": 2}  # noqa: RUF012

    def settings(self):
        return {}

    def training_batch(self, *, seed, step, size, length, rows):
        return {"tokens": self.draw([seed, 1, step], size, length)[rows]}

    def validation_set(self, *, seed, size, length, context):
        return {"tokens": self.draw([seed, 2], size, length)}

    def predictors(self):
        return {"laplace": laplace, "fair": lambda tokens: np.full((*tokens.shape, 2), 0.5)}

    def draw(self, key, size, length):
        rng = np.random.default_rng(key)
        return (rng.random((size, length)) < rng.random((size, 1))).astype(int)


def laplace(tokens):
    heads = (tokens.cumsum(axis=1) + 1) / (np.arange(1, tokens.shape[1] + 1) + 2)
    return np.stack([1 - heads, heads], axis=-1)


class Lines:
    """A user's own problem of vectors."""

    inputs = {"dim": 3}  # noqa: RUF012

    def settings(self):
        return {}

    def training_batch(self, *, seed, step, size, length, rows):
        x = np.random.default_rng([seed, step]).standard_normal((size, length, 3))[rows]
        return {"x": x, "y": x[..., 0] + 1, "truth": x[..., 0]}

    def validation_set(self, *, seed, size, length, context):
        return self.training_batch(seed=seed, step=9, size=size, length=length, rows=slice(size))

    def predictors(self):
        return {"exact": lambda x, y: x[..., 0] + 1, "zero": lambda x, y: 0 * y}


def _network(vocabulary=None, dim=None):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return iclbayes.LSTM(vocabulary=vocabulary, dim=dim, width=4)


def _mixture_fit():
    rng = np.random.default_rng(0)
    first, second, noise = rng.standard_normal((3, 30, 4))
    return iclbayes.fit_mixture(0.3 * first + 0.7 * second + noise / 9, {"a": first, "b": second})


def _training():
    with tempfile.TemporaryDirectory() as folder:
        return iclbayes.train(OWN_DATA_RUN, folder)


def language_model(output=None):
    model, tokenizer = tiny_models.language_model(), tiny_models.tokenizer()
    return iclbayes.lm(model, "successor", output, tokenizer=tokenizer, k=[0, 1], prompts=4)


SIZES = {"k": "0..3", "prompts": 30}
# By kind. Where a kind comes twice, a word follows it.
RESULTS = {
    "risk": lambda: iclbayes.risk(**SIZES, diagnostics=True, bounds=True),
    "risk precise": lambda: iclbayes.risk(k=[0, 1], precision=0.2),
    "sweep": lambda: iclbayes.sweep({"sweep": {"prior.delta": [0.25, 1]}}, **SIZES),
    "summary": lambda: iclbayes.summarize(iclbayes.risk(**SIZES)),
    "bounds": lambda: iclbayes.bounds(k="0..3"),
    "posterior": lambda: iclbayes.posterior(None, np.eye(3), [1, 2]),
    "scalar-demo": iclbayes.scalar_demo,
    "evaluation": lambda: iclbayes.evaluate_references(**SIZES),
    "evaluation shifted": lambda: iclbayes.evaluate_references(
        {"prior": {"preset": "gaussian", "dim": 2, "sigma_y": 0.5}}, shift="orthogonal", **SIZES
    ),
    "evaluation own": lambda: iclbayes.evaluate(
        lambda x, y: x[..., 0], "tetrahedron", data=own_data, **SIZES
    ),
    "pool-evaluation": lambda: iclbayes.evaluate_references(URNS),
    "pool-evaluation chains": lambda: iclbayes.evaluate_references(CHAINS),
    "pool-comparison": lambda: iclbayes.compare(_network(3), problem=URNS),
    "comparison": lambda: iclbayes.compare(_network(2), problem=Coin(), length=5, prompts=30),
    "comparison references": lambda: iclbayes.evaluate_references(Coin(), length=5, prompts=30),
    "regression-comparison": lambda: iclbayes.compare(RUNS / "regression", prompts=30),
    "mixture-fit": _mixture_fit,
    "grid": lambda: iclbayes.sweep(SWEEPS["evaluations"]),
    "training": _training,
    "ginc-parameters": lambda: iclbayes.load_ginc(GINC).parameters(),
    "ginc-inference": lambda: iclbayes.ginc_infer(None, "ar am"),
    "ginc-score": lambda: iclbayes.ginc_score(None, ["ar am", "ak am"]),
    "ginc-evaluation": lambda: iclbayes.ginc_evaluate(GINC, label="sampled"),
    "ginc-orderings": lambda: iclbayes.ginc_orderings(GINC, n_examples=2, sets=2, prompts=4),
    "ginc-theory": lambda: iclbayes.ginc_theory(GINC, prompts=4),
    "ginc-comparison": lambda: iclbayes.compare(RUNS / "ginc", prompts=4),
    "probe": lambda: iclbayes.probe(_network(3), URNS, length=4, prompts=60),
    "language-model": language_model,
}


def _prediction():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "p.csv").write_text("x1,x2,x3,y\n0.5,0.1,-0.9,1.0\n0.3,0.2,-1.1,\n")
        return iclbayes.predict(None, Path(folder, "p.csv"))


def _figure():
    with tempfile.TemporaryDirectory() as folder:
        return iclbayes.reproduce("prior", folder)["prior"]


def _diverged():
    training = {"steps": 30, "snapshots": 1, "learning_rate": 1e3}
    config = {**_TRAINING, "preset": "urns-lstm", "training": training, "sweep": {"seed": [0]}}
    with tempfile.TemporaryDirectory() as folder:
        iclbayes.sweep(config, Path(folder, "s.nc"))
        return iclbayes.load_result(next(Path(folder).glob("s.nc.runs/results/*.nc")))


def _runs():
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(RUNS / "regression", Path(folder, "copy"))
        return iclbayes.compare([RUNS / "regression", copy], prompts=30)


_SHIFTED = {"run": "evaluate", "prior.preset": "gaussian", "task.shift": "orthogonal"}
# The archive of cd42ee7 has no file of these.
LATER_RESULTS = {
    "comparison of vectors": lambda: iclbayes.compare(
        _network(dim=3), problem=Lines(), length=5, prompts=30
    ),
    "grid of vectors": lambda: iclbayes.sweep(
        {"run": "evaluate", "problem.name": "Lines", "prompts": 9, "sweep": {"length": [3, 4]}},
        code={"Lines": Lines},
    ),
    "evaluation with tests": lambda: iclbayes.evaluate_references(
        tests={"a": {}, "b": {"prior.delta": 4}}, k="0..3", prompts=30
    ),
    "pool-comparison with tests": lambda: iclbayes.compare(
        _network(3),
        problem={"urns.colours": 3},
        tests={"a": {}, "b": {"urns.seed": 1}},
        length=5,
        prompts=30,
    ),
    "evaluation of distributions": lambda: iclbayes.evaluate(
        lambda x, y: iclbayes.predictive("octahedron", x, y), **SIZES
    ),
    "grid of distributions": lambda: iclbayes.sweep(
        {"run": "evaluate", "length": 3, "prompts": 9, "sweep": {"gp.noise": [0.1, 1]}}
    ),
    "comparison of sequences": lambda: iclbayes.compare(
        _network(3), problem="mess3", length=5, prompts=30
    ),
    "coherence": lambda: iclbayes.coherence(
        _network(3), URNS, length=3, prompts=6, rollouts=5, rollout_length=2
    ),
    "hmm-inference": lambda: iclbayes.hmm_infer("mess3", [[0, 1, 1], [2, 2, 0]]),
    "posterior prompts": lambda: iclbayes.posterior(None, [np.eye(3)] * 2, [[1, 2], [0, -1]]),
    "posterior prediction": _prediction,
    "ginc-inference sequences": lambda: iclbayes.ginc_infer(None, ["ar am ak", "a b c d"]),
    "ginc-evaluation ood": lambda: iclbayes.ginc_evaluate(GINC, kind="ood"),
    "grid shifted": lambda: iclbayes.sweep(_SHIFTED | {"sweep": {"prior.dim": [2, 3]}}, **SIZES),
    "grid ginc": lambda: iclbayes.sweep({"run": "evaluate", **GINC, "sweep": {"seed": [1, 2]}}),
    "grid runs": _runs,
    "diverged": _diverged,
    "figure": _figure,
}
EVERY_RESULT = RESULTS | LATER_RESULTS


@cache
def result(name):
    """Made once for all the tests that read it."""
    return EVERY_RESULT[name]()


def record(archive):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in EVERY_RESULT.items():
            iclbayes.save_result(make(), Path(scratch, f"{name}.nc"))
        (sweeps := Path(scratch, "sweeps")).mkdir()
        for name, config in SWEEPS.items():
            iclbayes.sweep(config, sweeps / f"{name}.nc")
        iclbayes.train(OWN_DATA_RUN, Path(scratch, "own-data-run"), data=own_data, max_steps=1)
        shutil.make_archive(archive.removesuffix(".tar.xz"), "xztar", scratch)


if __name__ == "__main__":
    record(sys.argv[1])
