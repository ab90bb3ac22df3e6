"""What every problem has in common: its protocol, its batches, and how predictors are called."""
