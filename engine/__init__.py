"""The Gaussian-mixture model of in-context regression. Import its public names from `iclbayes`."""
