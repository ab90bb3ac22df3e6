"""A risk config: its keys and presets, how its layers merge, and what they resolve to."""
