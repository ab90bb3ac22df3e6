"""Training configs for regression: for a CPU, and at the papers' sizes."""

from engine.problems.training_presets import Settings, TrainingPresets, on_a_cpu
from engine.regression.config.presets import PRESETS as PRIORS
from engine.regression.config.presets import two_to_one

NOISES = (256, 64, 16, 4, 1)  # The reciprocals of delta.
SOLIDS = {4: "tetrahedron", 6: "octahedron", 8: "hexahedron", 12: "icosahedron", 20: "dodecahedron"}
DIMS = (2, 4, 8, 16, 32)
_TETRAHEDRON: Settings = {"preset": "tetrahedron", "delta": 1 / 16}


_CPU: TrainingPresets = {
    "regression-transformer": (
        "the tetrahedron, sized for a CPU",
        {
            "prior": _TETRAHEDRON,
            "network": {"layers": 3, "width": 32, "heads": 2, "feed_forward": 96},
            "data": {"length": 32, "batch_size": 64},
            "training": on_a_cpu(12_000, 5e-3, 0.05),
        },
    ),
    "regression-lstm": (
        "the tetrahedron, sized for a CPU",
        {
            "prior": _TETRAHEDRON,
            "network": {
                "architecture": "lstm",
                "layers": 1,
                "width": 64,
                "embedding": 16,
                "feed_forward": 128,
            },
            "data": {"length": 32, "batch_size": 64},
            "training": on_a_cpu(26_000, 4e-3, 0.03),
        },
    ),
}


def _closer_to_bayes(name: str, steps: int, learning_rate: float, weight_decay: float) -> Settings:
    """Noise in the gradient is what limits the gap, so: noiseless targets and larger batches."""
    training = on_a_cpu(steps, learning_rate, weight_decay) | {"target": "noiseless"}
    return _CPU[name][1] | {"data": {"length": 32, "batch_size": 128}, "training": training}


_CLOSE: TrainingPresets = {
    f"{name}-close": (
        "the same network, trained closer to Bayes",
        _closer_to_bayes(name, *training),
    )
    for name, training in (
        ("regression-transformer", (12_000, 7e-3, 0.05)),
        ("regression-lstm", (30_000, 6e-3, 0.03)),
    )
}


_PAIRED_NETWORK = {"tokens": "paired", "layers": 3, "width": 48, "heads": 3, "feed_forward": 96}
_PAIRED: TrainingPresets = {
    "regression-transformer-paired": (
        "one token for each pair, which gets as close to Bayes in a third of the time",
        _closer_to_bayes("regression-transformer", 6000, 7e-3, 0.05) | {"network": _PAIRED_NETWORK},
    )
}


_MIXTURE: TrainingPresets = {
    "regression-transformer-mixture": (
        "a pool of four tasks, and a network that predicts a mixture of Gaussians",
        {
            "prior": {"preset": "gaussian-tasks", "dim": 2, "components": 4}
            | {"sigma_w": 0.1, "sigma_y": 0.25},
            "network": _PAIRED_NETWORK | {"output": "mixture"},
            "data": {"length": 16, "batch_size": 128},
            "training": on_a_cpu(3000, 5e-3, 0.03),
        },
    )
}


def _lin_and_lee(prior: Settings, epochs: int) -> Settings:
    """The draft's epoch is 10,000 fresh batches."""
    return {
        "prior": _TETRAHEDRON | prior,
        "network": {"layers": 10, "width": 1024, "heads": 8, "feed_forward": 4096},
        "data": {"length": 32, "batch_size": 256},
        "training": {
            "steps": 10_000 * epochs,
            "learning_rate": 1e-5,
            "weight_decay": 1e-5,
            "schedule": "constant",
            "clip": 0,
            "validate_every": 1000,
        },
    }


def _paper_presets() -> TrainingPresets:
    presets = {}
    for parts in NOISES:
        summary = f"figure 6 at delta = {f'1/{parts}' if parts > 1 else 1}"
        presets[f"paper-noise-{parts}"] = summary, _lin_and_lee({"delta": 1 / parts}, 3)
    for components, solid in SOLIDS.items():
        presets[f"paper-components-{components}"] = (
            f"figure 7 on the {solid}",
            _lin_and_lee({"preset": solid}, 6),
        )
    # In this series the tetrahedron's task is 2 : 1, like the other solids'.
    task = two_to_one(PRIORS["tetrahedron"].geometry().mu).task_w
    presets["paper-components-4"][1]["task"] = {"mu": task, "w": task}
    for dim in DIMS:
        presets[f"paper-dim-{dim}"] = (
            f"figure 8 at d = {dim}",
            _lin_and_lee({"preset": "basis", "dim": dim}, 6),
        )
    return presets


_BENCHMARKS: TrainingPresets = {
    "paper-garg": (
        "Garg et al.'s linear regression, with their curriculum",
        {
            "prior": {"preset": "gaussian"},
            "network": {"layers": 12, "width": 256, "heads": 8},
            "data": {"length": 41, "batch_size": 64},
            "training": {
                "steps": 500_000,
                "learning_rate": 1e-4,
                "schedule": "constant",
                "clip": 0,
                "validate_every": 2000,
            },
            "curriculum": True,
        },
    ),
    "paper-raventos": (
        "Raventos et al.'s network; set prior.components to the size of the pool",
        {
            "prior": {"preset": "gaussian-tasks"},
            "network": {"layers": 8, "width": 128, "heads": 2},
            "data": {"length": 16, "batch_size": 256},
            "training": {
                "steps": 500_000,
                "learning_rate": 1e-3,
                "warmup_steps": 250_000,
                "clip": 0,
                "validate_every": 2000,
            },
        },
    ),
}

TRAINING_PRESETS = _CPU | _CLOSE | _PAIRED | _MIXTURE | _paper_presets() | _BENCHMARKS
