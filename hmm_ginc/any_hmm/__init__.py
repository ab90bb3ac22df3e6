"""Any hidden Markov model, or mixture of them, with exact filtering."""
