"""GINC (Xie et al., 2022): a mixture of factorial HMMs, its prompts and exact inference."""
