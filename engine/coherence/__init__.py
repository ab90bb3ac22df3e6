"""Tests of whether a predictor is Bayesian under any prior at all."""
