"""Training configs for chains and urns: for a CPU, and at the papers' sizes."""

from engine.problems.training_presets import Settings, TrainingPresets, on_a_cpu

_CHAINS: Settings = {"markov": {"states": 10, "chains": 64}}
_URNS: Settings = {"urns": {"colours": 8, "urns": 64}}
_LSTM: Settings = {
    "architecture": "lstm",
    "layers": 1,
    "width": 128,
    "embedding": 16,
    "feed_forward": 256,
}

MARKOV: TrainingPresets = {
    "markov-transformer": (
        "a pool of Markov chains, sized for a CPU",
        {
            **_CHAINS,
            "network": {
                "layers": 2,
                "width": 64,
                "heads": 2,
                "feed_forward": 32,
                "positions": "rotary",
            },
            # Smaller networks and batches may stay on the unigram plateau for the whole run.
            "data": {"length": 256, "batch_size": 16, "validation_size": 256},
            "training": on_a_cpu(4000, 1e-2, 0.1),
        },
    ),
    "markov-lstm": (
        "a pool of Markov chains, sized for a CPU",
        {
            **_CHAINS,
            "network": _LSTM,
            "data": {"length": 128, "batch_size": 16, "validation_size": 256},
            "training": on_a_cpu(8000, 5e-3, 0.03),
        },
    ),
    "paper-markov": (
        "Park et al.'s network; set markov.chains to the size of the pool",
        {
            **_CHAINS,
            "network": {"layers": 2, "width": 64, "heads": 4, "positions": "rotary"},
            "data": {"length": 512, "batch_size": 128, "validation_size": 256},
            "training": {
                "steps": 108_000,
                "learning_rate": 6e-4,
                "schedule": "constant",
                "validate_every": 1000,
                "snapshots": 12,
            },
        },
    ),
}

URNS: TrainingPresets = {
    "urns-transformer": (
        "a pool of urns, sized for a CPU",
        {
            **_URNS,
            "network": {"layers": 1, "width": 64, "heads": 2, "positions": "rotary"},
            "data": {"length": 64, "batch_size": 32, "validation_size": 512},
            "training": on_a_cpu(6000, 5e-3, 0.03),
        },
    ),
    "urns-lstm": (
        "a pool of urns, sized for a CPU",
        {
            **_URNS,
            "network": _LSTM | {"width": 64, "feed_forward": 128},
            "data": {"length": 64, "batch_size": 32, "validation_size": 512},
            "training": on_a_cpu(6000, 5e-3, 0.03),
        },
    ),
    "paper-urns": (
        "Wurgaft et al.'s network; set urns.urns to the size of the pool",
        {
            **_URNS,
            "network": {"layers": 1, "width": 64, "heads": 1, "positions": "rotary"},
            "data": {"length": 128, "batch_size": 64, "validation_size": 512},
            "training": {
                "steps": 100_000,
                "learning_rate": 5e-4,
                "schedule": "constant",
                "validate_every": 1000,
                "snapshots": 12,
            },
        },
    ),
}
