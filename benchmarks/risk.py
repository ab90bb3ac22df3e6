"""The risk engine's threads, jumps, diagnostics, start-up and memory."""

import tempfile
from functools import partial

import iclbayes
from benchmarks.harness import COMMAND, best_seconds, describe_machine, measure_process, row, table

risk = partial(iclbayes.risk, threads=1, progress=False)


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
    table("Tetrahedron", "Measured")
    ratios()
    start_up()
    memory()
