"""Probing a network's layers for the exact Bayesian beliefs, and testing whether it uses them."""
