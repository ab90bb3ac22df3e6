"""Grids of risk configs: resumable, on threads or on a Dask cluster."""
