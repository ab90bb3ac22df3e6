"""Configs that train in a second or two."""

import torch

import iclbayes

GINC = {
    "model": {"entities": 3, "properties": 4, "vocabulary": 12, "concepts": 2},
    "documents": {"train": 8, "train_length": 64, "val_length": 48},
    "prompts": {"example_length": [3, 5], "n_examples": [0, 2, 8], "count": 20},
}


def config(problem="regression", architecture="transformer", **changes):
    settings = {
        "network": {
            "architecture": architecture,
            "layers": 1,
            "width": 16,
            "heads": 2,
            "feed_forward": 32,
            "dropout": 0.1,
        },
        "data": {
            "length": 6 if problem == "regression" else 32,
            "batch_size": 8,
            "validation_size": 33,
        },
        "training": {
            "steps": 30,
            "learning_rate": 0.01,
            "warmup_steps": 5,
            "weight_decay": 0,
            "validate_every": 10,
        },
        "device": {"accelerator": "cpu", "threads": 1},
    }
    if architecture == "lstm":
        del settings["network"]["heads"]
    settings |= {"ginc": GINC} if problem == "ginc" else {}
    for key, value in changes.items():
        settings[key] = (
            {**settings[key], **value} if isinstance(value, dict) and key in settings else value
        )
    return settings


def assert_same_weights(first, second, tolerance=0.0):
    one, other = (iclbayes.load_run(folder) for folder in (first, second))
    assert one.step == other.step
    torch.testing.assert_close(
        one.network.state_dict(), other.network.state_dict(), rtol=0, atol=tolerance
    )
