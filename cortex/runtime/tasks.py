"""Independent jobs, run as Ray tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cortex.network import Network
from cortex.runtime.connection import connect_ray
from cortex.runtime.nodes import check_build_ids, list_nodes, request_build_ids
from cortex.runtime.ray_backend import POLL_INTERVAL_SECONDS, export_model_classes


def _call_with_models(function: Callable[..., Any], model_classes: object, *args: Any) -> Any:
    """Call `function`. Unpickling `model_classes` has registered them in this worker."""
    return function(*args)


def run_tasks(
    function: Callable[..., Any],
    jobs: Sequence[tuple[Any, ...]],
    networks: Iterable[Network],
    memory_bytes: int,
    cluster: str | None,
) -> Iterator[tuple[int, Any]]:
    """Call `function(*job)` for each job, reserving one core and `memory_bytes` per call.

    Yield `(job index, result or exception)` in order of completion. The models of `networks` are
    made available in the workers.
    """
    with connect_ray(cluster) as is_private:
        nodes = list_nodes()
        if not is_private:
            check_build_ids(nodes, ray.get(request_build_ids(nodes)))
        with export_model_classes(*networks) as model_classes:
            models_ref = ray.put(model_classes)
        # Ray never schedules a task that requests more memory than any node has.
        memory_bytes = min(memory_bytes, max(node.memory_bytes for node in nodes))
        task = ray.remote(num_cpus=1, memory=int(memory_bytes))(_call_with_models)
        pending = {task.remote(function, models_ref, *job): index for index, job in enumerate(jobs)}
        while pending:
            completed, _ = ray.wait(list(pending), timeout=POLL_INTERVAL_SECONDS)
            for future in completed:
                try:
                    outcome = ray.get(future)
                except RayError as error:
                    outcome = error.cause if isinstance(error, RayTaskError) else error
                yield pending.pop(future), outcome
