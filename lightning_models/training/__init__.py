"""A training config, and the modules, data and callbacks that carry it out."""
