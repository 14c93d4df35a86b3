"""A FIFO queue of jobs and the threads that run them.

One thread runs a job from decoding to encoding, so one job's codecs overlap another's inference with no thread switch.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic

from clearpane.io.image import MAX_PIXELS
from clearpane.results.errors import ClearpaneError
from clearpane.runtime.backends.cpu import MAX_CONCURRENCY
from clearpane.runtime.cpu_quota import count_available_cpus
from clearpane.scheduling.job import Job

_MIN_WORKER_COUNT = 2
_JOIN_TIMEOUT_S = 5


def get_default_worker_count() -> int:
    """Return the number of available CPUs, clamped to the supported range."""
    return min(max(_MIN_WORKER_COUNT, count_available_cpus()), MAX_CONCURRENCY)


def clear_traceback(error: Exception) -> Exception:
    """Remove a `ClearpaneError`'s traceback, whose frames would keep an upload alive until garbage collection."""
    if isinstance(error, ClearpaneError):
        error.__traceback__ = error.__context__ = error.__cause__ = None
    return error


class LargeImageLock:
    """Serializes very large images, so that peak memory does not grow with `worker_count`."""

    def __init__(self, worker_count: int) -> None:
        self._max_concurrent_pixels = MAX_PIXELS / max(worker_count, 8)
        self._lock = threading.Lock()

    def is_large(self, width: int, height: int) -> bool:
        """Return whether an image of this size needs the lock."""
        return width * height > self._max_concurrent_pixels

    def acquire_if_large(self, resources: ExitStack, width: int, height: int) -> None:
        """For a large image, acquire the lock and hold it until `resources` closes."""
        if self.is_large(width, height):
            resources.enter_context(self._lock)


class WorkerPool:
    """Runs jobs in submission order on `worker_count` threads.

    Args:
        worker_count: Number of threads.
        on_success: Called with each successful job and its service time in seconds: its run time divided by the
            number of jobs that shared the CPUs.
    """

    def __init__(self, worker_count: int, on_success: Callable[[Job, float], None]) -> None:
        self._on_success = on_success
        self._queue: deque[Job] = deque()
        self._start_times_s: dict[Job, float] = {}
        self._is_closed = False
        self._condition = threading.Condition()
        self._large_image_lock = LargeImageLock(worker_count)
        # Daemon threads, so that a hung model does not block process exit.
        self._threads = [
            threading.Thread(target=self._run_worker, name="worker", daemon=True) for _ in range(worker_count)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def queue_depth(self) -> int:
        """Number of jobs that wait for a worker."""
        return len(self._queue)

    def count_unfinished_jobs(self) -> int:
        """Return the number of queued jobs, plus the running ones that have no result yet."""
        return len(self._queue) + sum(not job.future.done() for job in self._start_times_s.copy())

    def count_dead_workers(self) -> int:
        """Return the number of worker threads that have exited."""
        return sum(not thread.is_alive() for thread in self._threads)

    def get_longest_run_time_s(self) -> float:
        """Return how long the oldest running job has run, or 0 if none runs."""
        with self._condition:
            return max(0, monotonic() - min(self._start_times_s.values(), default=math.inf))

    def submit(self, job: Job) -> None:
        """Append `job` to the queue."""
        with self._condition:
            self._queue.append(job)
            self._condition.notify()

    def cancel_job(self, job: Job) -> None:
        """Remove `job` from the queue, and expire its deadline so that it never starts inference."""
        job.deadline_s = -math.inf
        with self._condition, suppress(ValueError):
            self._queue.remove(job)
            job.future.cancel()

    def reserve_pixels(self, job: Job, width: int, height: int) -> None:
        """Block the running `job` while it and another job both have a very large image.

        Raises:
            DeadlineError: `job.deadline_s` passed during the wait.
        """
        if self._large_image_lock.is_large(width, height):
            wait_start_s = monotonic()
            self._start_times_s[job] = math.inf  # this wait does not count as a stall
            self._large_image_lock.acquire_if_large(job.resources, width, height)
            self._start_times_s[job] = monotonic()
            job.record_queue_time(wait_start_s)
            job.check_deadline()

    def close(self) -> None:
        """Cancel the queued jobs and join the workers."""
        with self._condition:
            self._is_closed = True
            while self._queue:
                self._queue.pop().future.cancel()
            self._condition.notify_all()
        for thread in self._threads:
            thread.join(_JOIN_TIMEOUT_S)

    def _run_worker(self) -> None:
        while self._run_next_job():  # a separate frame, so that an idle worker holds no reference to its last job
            pass

    def _run_next_job(self) -> bool:
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._is_closed)
            if self._is_closed:
                return False
            job = self._queue.popleft()
            if not job.future.set_running_or_notify_cancel():
                return True
            start_s = self._start_times_s[job] = monotonic()
        job.record_queue_time(job.queued_at_s)
        try:
            with job.resources:
                job.check_deadline()
                result = job.function(job)
        except Exception as error:
            job.future.set_exception(clear_traceback(error))
        else:
            self._on_success(job, (monotonic() - start_s) / len(self._start_times_s))
            job.future.set_result(result)
        finally:
            with self._condition:
                del self._start_times_s[job]
        return True
