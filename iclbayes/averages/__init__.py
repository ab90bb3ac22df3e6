"""Averages over seeds and other swept dimensions, and the summary tables that show them."""
