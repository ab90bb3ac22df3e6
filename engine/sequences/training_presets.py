"""Training configs for a CPU, which are the same for every source of a few symbols."""

from engine.problems.training_presets import Settings, TrainingPresets, on_a_cpu

_NETWORKS: dict[str, Settings] = {
    "transformer": {
        "layers": 2,
        "width": 48,
        "heads": 2,
        "feed_forward": 96,
        "positions": "rotary",
    },
    "lstm": {
        "architecture": "lstm",
        "layers": 1,
        "width": 64,
        "embedding": 16,
        "feed_forward": 128,
    },
}


def for_a_cpu(name: str, section: Settings, summary: str, length: int) -> TrainingPresets:
    data = {"length": length, "batch_size": 2048 // length, "validation_size": 512}
    return {
        f"{name}-{architecture}": (
            f"{summary}, sized for a CPU",
            {
                name: section,
                "network": network,
                "data": data,
                "training": on_a_cpu(4000, 5e-3, 0.03),
            },
        )
        for architecture, network in _NETWORKS.items()
    }
