"""A sweep on a Dask cluster. Any other cluster's client, such as dask-jobqueue's, works as well."""

from distributed import Client, LocalCluster

import iclbayes

grid = {
    "k": "0..31",
    "prompts": 20_000,
    "sweep": {
        "prior.delta_mu": "geomspace(1/256, 1, 5)",
        "prior.delta_w": "geomspace(1/256, 1, 5)",
    },
}

if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **loopback) as cluster, Client(cluster) as client:
        result = iclbayes.sweep(grid, "cluster_sweep.nc", scheduler=client)  # Run again to resume.
    print(iclbayes.summarize(result).best_k.to_pandas())
    iclbayes.plot(result, "cluster_sweep.png", variable="best_k", style="heatmap")
