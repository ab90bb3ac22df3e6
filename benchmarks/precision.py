"""Time to a relative error of 0.001 by `precision`, beside plain sampling, with one k a run."""

from functools import partial

import iclbayes
from benchmarks.harness import best_seconds, describe_machine, row, table

PRECISION, PLAIN_PROMPTS = 0.001, 4_000_000
risk = partial(iclbayes.risk, threads=1, progress=False)

if __name__ == "__main__":
    describe_machine()
    table("Tetrahedron, k", "plain: prompts", "seconds", "`precision`: prompts", "seconds", "gain")
    for k in (0, 1, 2, 4, 8, 12, 16, 24, 32, 64, 127):
        jobs = partial(risk, k=k, prompts=PLAIN_PROMPTS), partial(risk, k=k, precision=PRECISION)
        plain, precise = (job().isel(k=0) for job in jobs)
        plain_seconds, seconds = best_seconds(*jobs, rounds=2)
        # Plain sampling's error falls as the root of its prompts, which gives the count it needs.
        names = "learning_risk", "retrieval_risk"
        factor = (
            max(float(plain[f"{name}_stderr"] / plain[name] / PRECISION) for name in names) ** 2
        )
        needed = f"{PLAIN_PROMPTS * factor:,.0f}", f"{plain_seconds * factor:.2f}"
        gain = plain_seconds * factor / seconds
        row(k, *needed, f"{precise.prompts.item():,}", f"{seconds:.3f}", f"{gain:.2f}x")
