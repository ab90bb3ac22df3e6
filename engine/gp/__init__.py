"""Mixtures of Gaussian processes, with exact Bayes."""
