"""The risk engine beside scalar Numba and batched NumPy; its threads, memory and start-up."""

import tempfile
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import iclbayes
from benchmarks import numpy_batched, scalar_baseline
from benchmarks.harness import COMMAND, best_seconds, describe_machine, measure_process, row, table

risk = partial(iclbayes.risk, threads=1, progress=False)
SETTINGS = {"tetrahedron": (3, 200_000), "basis, d = 8": (8, 80_000), "basis, d = 32": (32, 12_800)}


def preset_config(dim: int) -> iclbayes.RiskConfig:
    return iclbayes.load_config(None if dim == 3 else {"prior": {"preset": "basis", "dim": dim}})


def one_thread() -> None:
    table("M evaluations/s, one thread", "iclbayes", "scalar Numba", "NumPy", "over scalar")
    for name, (dim, prompts) in SETTINGS.items():
        config, rng = preset_config(dim), np.random.default_rng(0)
        counts = np.array([prompts, prompts // 8, prompts // 50])
        scalar = partial(scalar_baseline.loss_moments, *scalar_baseline.setting(dim), 1 / 16)
        with threadpool_limits(1):
            seconds = best_seconds(
                partial(risk, config, prompts=counts[0]),
                partial(scalar, counts[1], 127, rng),
                partial(numpy_batched.risks, config.prior, config.task, counts[2], 128),
            )
        rates = counts * 128 / seconds / 1e6
        row(name, *(f"{rate:.3g}" for rate in rates), f"{rates[0] / rates[1]:.1f}x")


def ratios() -> None:
    stepping = partial(risk, prompts=400_000)
    one, two, diagnosed = best_seconds(
        stepping, partial(stepping, threads=2), partial(stepping, diagnostics=True)
    )
    near, far = best_seconds(*(partial(risk, k=k, prompts=4e6) for k in (10**3, 10**9)))
    row("Two threads over one", f"{one / two:.2f}x the speed")
    row("k = 1e9 against k = 1e3", f"{far / near:.2f}x the time")
    row("With diagnostics", f"{diagnosed / one:.2f}x the time")


def start_up() -> None:
    small = [*COMMAND, "risk", "--prompts", "1e4"]
    with tempfile.TemporaryDirectory() as folder:
        cache = {"NUMBA_CACHE_DIR": folder}
        row("First run, with compilation", f"{measure_process(*small, env=cache)[0]:.1f} s")
        for name, command in {
            "A small cached run": small,
            "The same, saved to netCDF": [*small, "-o", f"{folder}/risk.nc"],
            "`--help`": [*COMMAND, "--help"],
        }.items():
            row(name, f"{min(measure_process(*command, env=cache)[0] for _ in range(5)):.2f} s")


def memory() -> None:
    for prompts in ("1e6", "1e8"):
        seconds, peak = measure_process(*COMMAND, "risk", "--prompts", prompts)
        row(f"The command, {prompts} prompts", f"{seconds:.1f} s, peak {peak:.0f} MB")


if __name__ == "__main__":
    describe_machine()
    one_thread()
    table("Tetrahedron", "Measured")
    ratios()
    start_up()
    memory()
