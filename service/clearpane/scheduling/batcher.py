"""Dynamic batching: inputs that are already queued share one inference call, and none waits for a batch to fill."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from clearpane.results.errors import DeadlineError, InferenceError
from clearpane.scheduling.job import Job
from clearpane.segmenter import ModelOutput, PreprocessedInput, Segmenter


@dataclass(eq=False)
class _InferenceRequest:
    segmenter: Segmenter
    model_input: PreprocessedInput
    job: Job | None
    queued_at_s: float = field(default_factory=monotonic)
    outcome: ModelOutput | Exception | None = None


class DynamicBatcher:
    """Runs each batch on the thread of the caller at the head of the queue.

    A batch normally has the whole device. While the backlog exceeds half of `model.max_concurrency`, up to that many
    run at once on one core each. With a smaller backlog, that would leave most of the cores idle.

    Args:
        on_inference: Called after each inference with its segmenter and whether it succeeded. Calls are serialized.
        count_backlog: Returns the number of unfinished jobs, including those that have not reached `infer`. It must not
            block. The default counts only the calls of `infer`.
    """

    def __init__(
        self,
        on_inference: Callable[[Segmenter, bool], None] | None = None,
        count_backlog: Callable[[], int] = lambda: 0,
    ) -> None:
        self._on_inference, self._count_backlog = on_inference, count_backlog
        self._callback_lock = threading.Lock()
        self._queue: list[_InferenceRequest] = []
        self._running_count = 0
        self._is_exclusive = False
        self._condition = threading.Condition()

    @property
    def queue_depth(self) -> int:
        """Number of inputs that wait for inference."""
        return len(self._queue)

    def infer(self, segmenter: Segmenter, model_input: PreprocessedInput, job: Job | None = None) -> ModelOutput:
        """Run inference on `model_input`, blocking until the device has capacity.

        A batch holds up to `model.max_batch` queued inputs that have the same segmenter and input shape.

        Args:
            segmenter: Runs the model.
            model_input: The result of `segmenter.preprocess`.
            job: Supplies the deadline and receives the queue time.

        Returns:
            The model's output for `model_input`.

        Raises:
            DeadlineError: `job.deadline_s` passed before inference started.
            InferenceError: The model failed on this input.
        """
        request = _InferenceRequest(segmenter, model_input, job)
        with self._condition:
            self._queue.append(request)
            self._condition.notify_all()  # the longer backlog may let the head start
            self._condition.wait_for(lambda: request.outcome is not None or self._can_start(request))
            batch = self._take_batch(request) if request.outcome is None else []
            concurrent = not self._is_exclusive
        if batch:
            try:
                self._run_batch([member for member in batch if self._is_within_deadline(member)], concurrent)
            finally:
                with self._condition:
                    self._running_count -= 1
                    self._condition.notify_all()
        if isinstance(request.outcome, ModelOutput):
            return request.outcome
        raise request.outcome or InferenceError("inference returned no output")

    def _can_start(self, request: _InferenceRequest) -> bool:
        if not self._queue or self._queue[0] is not request:
            return False
        has_free_core = not self._is_exclusive and self._running_count < request.segmenter.model.max_concurrency
        return not self._running_count or (has_free_core and self._should_run_concurrently(request))

    def _should_run_concurrently(self, request: _InferenceRequest) -> bool:
        max_concurrency = request.segmenter.model.max_concurrency
        backlog = max(self._count_backlog(), self._running_count + len(self._queue))
        return max_concurrency > 1 and backlog > max_concurrency / 2

    def _take_batch(self, head: _InferenceRequest) -> list[_InferenceRequest]:
        compatible = [
            request
            for request in self._queue
            if request.segmenter is head.segmenter and request.model_input.pixels.shape == head.model_input.pixels.shape
        ]
        batch = compatible[: head.segmenter.model.max_batch]
        self._is_exclusive = not self._running_count and not self._should_run_concurrently(head)
        self._queue = [request for request in self._queue if request not in batch]
        self._running_count += 1
        self._condition.notify_all()  # the next head may start too
        return batch

    @staticmethod
    def _is_within_deadline(request: _InferenceRequest) -> bool:
        if request.job:
            request.job.record_queue_time(request.queued_at_s)
            try:
                request.job.check_deadline()
            except DeadlineError as error:
                request.outcome = error
        return request.outcome is None

    def _run_batch(self, batch: list[_InferenceRequest], concurrent: bool) -> None:
        if not batch:
            return
        segmenter = batch[0].segmenter
        outcomes: list[ModelOutput | Exception]
        try:
            outcomes = list(segmenter.infer([request.model_input for request in batch], concurrent=concurrent))
        except Exception as error:
            if len(batch) > 1:  # retry singly, so that one bad input does not fail the whole batch
                for request in batch:
                    self._run_batch([request], concurrent)
                return
            outcomes = [error]
        if self._on_inference:
            with self._callback_lock:
                self._on_inference(segmenter, not isinstance(outcomes[0], Exception))
        for request, outcome in zip(batch, outcomes, strict=True):
            request.outcome = outcome
