"""The server's bounded queue: a worker pool, admission control and dynamic batching behind one interface."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from clearpane.results.segmentation import Segmentation
from clearpane.scheduling.admission import AdmissionController
from clearpane.scheduling.batcher import DynamicBatcher
from clearpane.scheduling.health import check_workers
from clearpane.scheduling.job import Job
from clearpane.scheduling.worker_pool import WorkerPool, get_default_worker_count
from clearpane.segmenter import PreprocessedInput, Segmenter


class Scheduler:
    """Runs jobs on worker threads that share the models.

    Args:
        max_queue_s: Estimated queue time above which `check_capacity` raises.
        stall_timeout_s: Run time of one job above which `check_health` raises.
        worker_count: Number of threads. The default is the CPU count, within 2 to 16.
        on_inference: Called after each inference with its segmenter and whether it succeeded.
    """

    def __init__(
        self,
        *,
        max_queue_s: float = math.inf,
        stall_timeout_s: float = math.inf,
        worker_count: int | None = None,
        on_inference: Callable[[Segmenter, bool], None] | None = None,
    ) -> None:
        self.worker_count = worker_count or get_default_worker_count()
        self._stall_timeout_s = stall_timeout_s
        self._admission = AdmissionController(max_queue_s)
        self._is_service_time_frozen = False
        self._pool = WorkerPool(self.worker_count, self._record_service_time)
        self._batcher = DynamicBatcher(on_inference, self._pool.count_unfinished_jobs)

    @property
    def queue_depth(self) -> int:
        """Number of jobs that wait for a worker or for inference."""
        return self._pool.queue_depth + self._batcher.queue_depth

    @property
    def inference_queue_depth(self) -> int:
        """Number of preprocessed jobs that wait for inference."""
        return self._batcher.queue_depth

    def check_health(self) -> None:
        """Raise `NotReadyError` if a worker has exited or stalled."""
        check_workers(self._pool, self._stall_timeout_s)

    def check_capacity(self) -> None:
        """Check that a new job can be admitted.

        Raises:
            NotReadyError: A worker has exited or stalled.
            OverloadedError: The queue is full.
        """
        self.check_health()
        self._admission.check_capacity(self.queue_depth)

    @contextmanager
    def freeze_service_time(self) -> Iterator[None]:
        """Keep the service time estimate constant, so that brief competition for the CPUs causes no load shedding."""
        self._is_service_time_frozen = True
        try:
            yield
        finally:
            self._is_service_time_frozen = False

    def submit[T](self, job: Job[T]) -> Future[T]:
        """Queue `job` unconditionally and return its future. For load shedding, call `check_capacity` first."""
        self._pool.submit(job)
        return job.future

    def cancel_job(self, job: Job) -> None:
        """Prevent `job` from starting inference. A running inference completes."""
        self._pool.cancel_job(job)

    def reserve_pixels(self, job: Job, width: int, height: int) -> None:
        """Apply the memory bound of `WorkerPool.reserve_pixels`. Call it from `job`, before decoding."""
        self._pool.reserve_pixels(job, width, height)

    def segment(self, job: Job, segmenter: Segmenter, model_input: PreprocessedInput) -> Segmentation:
        """Run inference on `model_input` with dynamic batching, and return the postprocessed result.

        Raises:
            DeadlineError: `job.deadline_s` passed before inference started.
            InferenceError: The model failed on this input.
        """
        return segmenter.postprocess(model_input, self._batcher.infer(segmenter, model_input, job))

    def close(self) -> None:
        """Cancel the queued jobs and join the workers."""
        self._pool.close()

    def _record_service_time(self, job: Job, service_time_s: float) -> None:
        if "infer" in job.timings_ms and not self._is_service_time_frozen:
            self._admission.record_service_time(service_time_s)
