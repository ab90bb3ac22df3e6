"""A run's rows of metrics, in `metrics.csv` and for TensorBoard."""

from contextlib import suppress
from pathlib import Path

from engine.core.io.files import atomic_write

METRICS = ("step", "learning_rate", "train_loss", "val_loss", "val_bayes_loss", "val_gap")

Rows = list[list[float]]


def read_metrics(path: Path) -> Rows:
    """Read the complete rows. Checkpoints hold them too, so a damaged file is not an error."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            rows.append([float(cell) for cell in line.split(b",")])
    return [row for row in rows if len(row) == len(METRICS)]


class MetricsLog:
    """Writes each row as it comes. `rows` are those of the checkpoint, at `step`."""

    def __init__(self, path: Path, rows: Rows, step: int, tensorboard: Path | None) -> None:
        self.path = path
        self.rows = list(rows)
        self._writer = None
        self._write()
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            # Events past the checkpoint belong to steps that will now be taken again.
            self._writer = SummaryWriter(str(tensorboard), purge_step=step + 1)

    def add(self, step: int, *values: float) -> None:
        self.rows.append([step, *(float(f"{value:.7g}") for value in values)])
        self._write()
        if self._writer:
            for name, value in zip(METRICS[1:], values, strict=True):
                self._writer.add_scalar(name, value, step)
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _write(self) -> None:
        lines = [",".join(METRICS)]
        for step, *values in self.rows:
            lines.append(",".join([f"{step:.0f}", *(f"{value:.7g}" for value in values)]))
        with atomic_write(self.path) as draft:
            draft.write_text("\n".join(lines) + "\n")
