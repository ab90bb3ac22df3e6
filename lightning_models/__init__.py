"""Transformers and LSTMs trained with Lightning, and measured against Bayes."""
