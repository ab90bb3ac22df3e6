"""Regression prompts: drawn from a task, or brought by the user."""
