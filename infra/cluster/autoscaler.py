"""What Ray's autoscaler reports. It does not say which kinds of node it could start."""

import json
from typing import Any, NamedTuple

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.experimental.internal_kv import _internal_kv_get

UNMANAGED_PREFIX = "node_"  # of the type that Ray gives to a node that was started by hand


class Autoscaler(NamedTuple):
    """Whether an autoscaler manages a cluster's nodes, and whether it is starting some now."""

    manages_nodes: bool
    is_starting_nodes: bool


def autoscaler() -> Autoscaler:
    """Return the state of the connected cluster's autoscaler, read as `ray status` reads it."""
    if is_autoscaler_v2(fetch_from_server=True):
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        node_types = [node.ray_node_type_name for node in status.active_nodes + status.idle_nodes]
        starting = status.pending_launches or status.pending_nodes
    else:
        stored: Any = _internal_kv_get(DEBUG_AUTOSCALING_STATUS)
        report = json.loads(stored or "{}").get("autoscaler_report", {})
        node_types = list(report.get("active_nodes", ()))
        starting = report.get("pending_launches") or report.get("pending_nodes")
    is_managed = any(name and not name.startswith(UNMANAGED_PREFIX) for name in node_types)
    return Autoscaler(is_managed, is_managed and bool(starting))
