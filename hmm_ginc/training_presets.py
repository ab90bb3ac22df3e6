"""Training configs for GINC: for a CPU, and at the paper's sizes."""

from engine.problems.training_presets import Settings, TrainingPresets, on_a_cpu

VOCABULARIES = (50, 100, 150)
GINC_NETWORKS = ("4-layers", "12-layers", "16-layers", "lstm")

_CPU: TrainingPresets = {
    "ginc-lstm": (
        "the published GINC, sized for a CPU",
        {
            "ginc": {"preset": "published"},
            "network": {
                "architecture": "lstm",
                "layers": 1,
                "width": 128,
                "embedding": 64,
                "feed_forward": 384,
            },
            "data": {"length": 128, "batch_size": 24, "validation_size": 100},
            "training": on_a_cpu(9000, 1e-2, 0.03),
        },
    ),
    "ginc-transformer": (
        "the published GINC, sized for a CPU",
        {
            "ginc": {"preset": "published"},
            "network": {"layers": 3, "width": 64, "heads": 2, "positions": "rotary"},
            "data": {"length": 720, "batch_size": 3, "validation_size": 100},
            "training": on_a_cpu(4000, 1e-2, 0.03),
        },
    ),
}


def _xie_et_al(network: str, vocabulary: int) -> Settings:
    sizes: Settings = {"architecture": "lstm", "layers": 6, "dropout": 0.2}
    training = {"epochs": 10, "learning_rate": 1e-3}
    if network != "lstm":
        sizes = {"layers": int(network.removesuffix("-layers")), "heads": 12, "dropout": 0.1}
        training = {"epochs": 5, "learning_rate": 8e-4}
    return {
        "ginc": {"preset": "published", "model": {"vocabulary": vocabulary}},
        "network": {**sizes, "width": 768},
        "data": {"length": 1024, "batch_size": 8, "validation_size": 100},
        "training": {**training, "warmup_steps": 1000},
    }


TRAINING_PRESETS = _CPU | {
    f"paper-ginc-{network}-{vocabulary}": (
        f"the GINC paper's network, with {vocabulary} tokens",
        _xie_et_al(network, vocabulary),
    )
    for network in GINC_NETWORKS
    for vocabulary in VOCABULARIES
}
