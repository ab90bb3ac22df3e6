"""All that needs a GPU, within a fixed time and with no network, into one report.

Usage: python -m benchmarks.gpu_check [REPORT.md] [--tiny]

Each stage is a process with a deadline, so one that hangs or crashes costs only its own rows.
`--tiny` runs the same stages at toy sizes on a CPU, to test this script.
"""

import importlib.util
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import iclbayes
from benchmarks.harness import best_seconds, row, table
from benchmarks.training import tokens_per_sequence
from engine.core.io.files import atomic_write
from iclbayes.training_configs import load_train_config
from lightning_models.runs.directory import RunDirectory, build_network
from lightning_models.runs.metrics import METRICS, read_metrics
from lightning_models.training.config import TrainConfig
from lightning_models.training.timing import time_steps

FAMILIES = [
    "paper-noise-16",
    "paper-garg",
    "paper-raventos",
    "paper-ginc-12-layers-50",
    "paper-ginc-lstm-50",
    "paper-markov",
    "paper-urns",
]
SECONDS_IN_ALL = 450
SECONDS_TO_STOP = 15  # For a stage to save, after it is interrupted.
TINY = {
    "network": {"layers": 1, "width": 24, "feed_forward": 24},
    "data": {"length": 8, "batch_size": 4, "validation_size": 4},
    "device": {"accelerator": "cpu", "threads": 1},
}


def settings(preset: str, tiny: bool, **changes: Any) -> dict[str, Any]:
    sizes = TINY if tiny else {"device": {"accelerator": "cuda"}}
    return {"preset": preset, **sizes, **changes}


def flops_per_token(config: TrainConfig) -> float:
    """Forward and backward: 6 for each weight of a matrix, and causal attention."""
    with torch.device("meta"):
        network = build_network(config)
    tables = {id(each.weight) for each in network.modules() if isinstance(each, torch.nn.Embedding)}
    weights = sum(w.numel() for w in network.parameters() if w.ndim == 2 and id(w) not in tables)
    sizes = config.run.network
    attends = sizes.architecture == "transformer"
    return 6 * (weights + attends * sizes.layers * sizes.width * tokens_per_sequence(config))


def peak_flops(tiny: bool) -> float:
    """The rate of large bf16 matrix products on this card, as measured and not as advertised."""
    size, device = (64, "cpu") if tiny else (8192, "cuda")
    matrix = torch.randn(size, size, dtype=torch.bfloat16, device=device)
    (seconds,) = best_seconds(lambda: [matrix @ matrix for _ in range(10)][-1][0, 0].item())
    return 10 * 2 * size**3 / seconds


def throughput(folder: Path, tiny: bool) -> None:
    peak = peak_flops(tiny)
    print(f"The peak is {peak / 1e12:.4g} TFLOP/s. An LSTM runs in float32, and is not compiled.")
    table("Preset", "Compiled", "Tokens/s", "Share of the peak", "Waiting for data")
    for compiled in (False, True):
        for preset in FAMILIES:
            if "lstm" in preset and compiled:
                continue
            changes = {"training.precision": "float32" if "lstm" in preset else "bf16"}
            # Fresh documents and whole sequences, so that every step is of one size.
            changes |= {"training.steps": "1e6", "curriculum": "false"}
            config = load_train_config(settings(preset, tiny, **changes)).on_device(
                compile=compiled
            )
            try:
                clock = time_steps(config, 0.01 if tiny else 1)
            except Exception as error:  # The other rows are still worth having.
                row(
                    preset,
                    compiled,
                    f"FAILED: {type(error).__name__}",
                    str(error)[:200].split("\n")[0],
                    "",
                )
                continue
            finally:
                torch.compiler.reset()
            rate = config.run.data.batch_size * tokens_per_sequence(config) / clock.per_batch
            share = rate * flops_per_token(config) / peak
            row(preset, compiled, f"{rate:,.0f}", f"{share:.1%}", f"{clock.waiting:.1%}")


def resume(folder: Path, tiny: bool) -> None:
    """GPUs add in no fixed order, so a second unbroken run shows how near a resume can be."""
    config = settings("regression-transformer", tiny, training={"steps": 4 if tiny else 100})
    iclbayes.train(config, folder / "resumed", max_steps=2 if tiny else 50)
    weights = {}
    for name in ("resumed", "unbroken", "repeated"):
        iclbayes.train(config, folder / name)
        parameters = iclbayes.load_run(folder / name).network.parameters()
        weights[name] = torch.nn.utils.parameters_to_vector(parameters).detach()
    table("Run", "Distance from an unbroken run's weights, over their norm")
    for name in ("resumed", "repeated"):
        distance = (weights[name] - weights["unbroken"]).norm() / weights["unbroken"].norm()
        row(name, f"{distance:.2g}")


def paper_run(folder: Path, tiny: bool) -> None:
    """Train until interrupted, which saves."""
    changes = {"training.validate_every": 250} | ({"training.steps": 500} if tiny else {})
    try:
        iclbayes.train(settings("paper-noise-16", tiny, **changes), folder / "paper")
    except KeyboardInterrupt:
        print("The time ran out before the end of the preset.")
    table(*METRICS)
    for values in read_metrics(RunDirectory(folder / "paper").metrics)[-20:]:
        row(*(f"{value:.5g}" for value in values))


STAGES: dict[str, Callable[[Path, bool], None]] = {
    "throughput": throughput,
    "resume": resume,
    "paper-noise-16": paper_run,
}
# The most seconds for each stage. The last takes all that is left.
LIMITS = {"tests": 110, "throughput": 190, "resume": 40, "paper-noise-16": SECONDS_IN_ALL}


def run_stage(command: list[str], seconds: float) -> tuple[bool, str]:
    """Whether a process ended well, and its output. At the deadline it is interrupted."""
    with tempfile.TemporaryFile("w+") as log:
        process, note = subprocess.Popen(command, stdout=log, stderr=log), ""
        for wait, stop in ((seconds, signal.SIGINT), (SECONDS_TO_STOP, signal.SIGKILL)):
            try:
                process.wait(wait)
            except subprocess.TimeoutExpired:
                process.send_signal(stop)
                note = f"\nInterrupted after {seconds:.0f} s.\n"
        status = process.wait()
        log.seek(0)
        output = log.read()[-8000:] + note
    return status == 0 and "FAILED" not in output, output


def command_of(stage: str, folder: str, tiny: bool) -> list[str]:
    if stage != "tests":
        return [
            sys.executable,
            "-u",
            "-m",
            __spec__.name,
            "--stage",
            stage,
            folder,
            *["--tiny"] * tiny,
        ]
    if not all(map(importlib.util.find_spec, ("pytest", "hypothesis"))):
        return [sys.executable, "-c", "exit('Not run: this needs pytest and hypothesis.')"]
    return [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "gpu",
        "--tb=short",
        "tests/lightning_models/runs/test_runs.py",
    ]


def write_report(report: Path, tiny: bool, limits: dict[str, int] = LIMITS) -> bool:
    """The report is written again after each stage. Returns whether all of them passed."""
    end = time.monotonic() + SECONDS_IN_ALL
    card = "a CPU, at toy sizes" if tiny else torch.cuda.get_device_name()
    parts = [
        f"# GPU check\n\niclbayes {iclbayes.__version__} and torch {torch.__version__} on {card}."
    ]
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        for stage, limit in limits.items():
            start = time.monotonic()
            seconds = max(1, min(limit, end - start - SECONDS_TO_STOP))
            passed, output = run_stage(command_of(stage, folder, tiny), seconds)
            outcomes.append(passed)
            verdict = "passed" if passed else "DID NOT PASS"
            parts.append(
                f"## {stage}: {verdict}, in {time.monotonic() - start:.0f} s\n\n{output.strip()}"
            )
            with atomic_write(report) as draft:
                draft.write_text("\n\n".join(parts) + "\n")
    return all(outcomes)


def main(arguments: list[str]) -> int | str:
    tiny = "--tiny" in arguments
    if arguments[:1] == ["--stage"]:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        STAGES[arguments[1]](Path(arguments[2]), tiny)
        return 0
    if not tiny and not torch.cuda.is_available():
        return "gpu-check: this machine has no CUDA device"
    report = Path(next((each for each in arguments if each != "--tiny"), "gpu-report.md"))
    passed = write_report(report, tiny)
    print(report.read_text())
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
