"""Run directories: their record, their checkpoints and their metrics."""
