"""The table of architectures, each of them, and the adapters that make any network a predictor."""
