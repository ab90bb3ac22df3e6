"""Tests of whether a predictor is Bayesian under any exchangeable prior."""
