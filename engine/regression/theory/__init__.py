"""Results on the risks that need no sampling: bounds, limits and the draft's own formulas."""
