"""The reference predictors for regression: Bayes and the baselines."""
