"""A script that runs a Ray head and worker nodes on loopback, and obeys lines on its standard input.

Each line starts a node, and gets its id in answer. The cluster ends with the input.
"""

import sys
import uuid

from ray.cluster_utils import Cluster


def main(dashboard_port, agent_port):
    cluster = Cluster()
    cluster.add_node(
        num_cpus=0,
        include_dashboard=True,
        dashboard_host="127.0.0.1",
        dashboard_port=int(dashboard_port),
        dashboard_agent_listen_port=int(agent_port),
    )
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        # A node deletes and unpacks a job's code anew, so it must not share that folder with the others.
        node = cluster.add_node(num_cpus=1, runtime_env_dir_name=f"code-{uuid.uuid4().hex}")
        print(node.node_id, flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
