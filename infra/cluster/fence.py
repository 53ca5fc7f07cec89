"""Keeping a run's own Ray off the GPUs that the run has not claimed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import ray


@contextmanager
def keeping_ray_off(ray_ids: Collection[str], total: int) -> Iterator[None]:
    """Within this block, Ray gives these of its `total` GPUs to no task and no worker.

    Ray cannot be asked for a certain GPU. So an idle actor is put on each one, and only those that
    landed on the given GPUs are kept. They never start CUDA.
    """
    occupant: Any = ray.remote(num_cpus=0, num_gpus=1)(_Occupant)
    actors = [occupant.remote() for _ in range(total)] if ray_ids else []
    try:
        landed_on = ray.get([actor.ray_id.remote() for actor in actors])
        for actor, ray_id in zip(actors, landed_on, strict=True):
            if ray_id not in ray_ids:
                ray.kill(actor)
        yield
    finally:
        for actor in actors:
            ray.kill(actor)


class _Occupant:
    """An idle Ray actor that reserves one GPU, so that no task gets it."""

    def ray_id(self) -> str:
        """Return Ray's id of the GPU that this actor was given."""
        return str(ray.get_gpu_ids()[0])
