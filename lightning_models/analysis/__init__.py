"""What a trained network does: comparisons with Bayes, probes, and language models."""
