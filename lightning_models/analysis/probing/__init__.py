"""What a network's layers hold of the exact Bayesian beliefs, and whether it uses that."""
