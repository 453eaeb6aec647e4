"""A real Ray cluster whose nodes are all on this machine's loopback."""

import os
from contextlib import contextmanager
from unittest import mock

_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def loopback_cluster(cpus):
    """Yields the address of a cluster with a node for each count of CPUs."""
    import ray
    from ray.cluster_utils import Cluster

    with (
        mock.patch.dict(os.environ, _LOOPBACK_ONLY),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # The dashboard's process asks cloud metadata services where it is, even with usage statistics off.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        cluster = Cluster()
        try:
            for count in cpus:
                cluster.add_node(
                    num_cpus=count,
                    node_ip_address="127.0.0.1",
                    object_store_memory=200 * 2**20,
                    include_dashboard=False,
                )
            yield cluster.address
        finally:
            ray.shutdown()
            cluster.shutdown()
