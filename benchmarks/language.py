"""`lm` on SmolLM2-135M-Instruct: its shared pass against one pass for each k and label."""

import time

import numpy as np
import torch

from benchmarks.harness import best_seconds, describe_machine, row, table
from engine.core.seeds import generator
from lightning_models.analysis.language.scoring import Scorer
from lightning_models.analysis.language.tasks import BUILT_IN, Task, labelled_task
from lightning_models.networks.hugging_face import load_model, load_tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNTS = [0, 1, 2, 4, 8, 16, 32]


def against_plain_passes(scorer: Scorer, name: str, task: Task) -> None:
    examples = task.draw(generator(0), COUNTS[-1] + 1)

    def tokenized() -> list:
        prompts = task.prompts(examples, examples.shown, COUNTS)
        return [each for text in prompts for each in scorer.continuations(text, task.endings())]

    wanted = tokenized()
    shared = scorer.score(wanted)
    (seconds,) = best_seconds(lambda: scorer.score(tokenized()), rounds=3)
    start = time.perf_counter()
    plain = [scorer.score_alone(each) for each in wanted]
    ratio = (time.perf_counter() - start) / seconds
    row(name, f"{seconds:.2f}", f"{ratio:.1f}x", f"{np.abs(shared - plain).max():.1e}")


if __name__ == "__main__":
    describe_machine()
    torch.set_num_threads(1)
    scorer = Scorer(load_model(MODEL), load_tokenizer(MODEL))
    table("One thread", "Seconds a prompt", "Over a pass for each", "Largest difference")
    against_plain_passes(scorer, "`successor`, 90 labels", BUILT_IN["successor"])
    numbers = range(100, 200)
    parity = labelled_task([*map(str, numbers)], [("even", "odd")[n % 2] for n in numbers], "true")
    against_plain_passes(scorer, "A file with 2 labels", parity)
