"""Training on several processes: our own ranks, and those of torchrun or srun."""
