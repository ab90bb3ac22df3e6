"""The time of each figure that needs no training, by the command, with the kernels cached."""

import tempfile

import iclbayes
from benchmarks.harness import COMMAND, describe_machine, measure_process, row, table

if __name__ == "__main__":
    describe_machine()
    iclbayes.risk(k=0, prompts=2, diagnostics=True)
    table("`reproduce`", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("reweighting", "shifting", "risks", "early-ascent", "all"):
            row(f"`{name}`", f"{measure_process(*COMMAND, 'reproduce', name, '-o', folder)[0]:.1f}")
