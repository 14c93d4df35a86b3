"""Ordered, bounded concurrent inference over a sequence of inputs, for batch jobs and evaluation."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np

from clearpane.io.image import DecodedImage, ImageInput
from clearpane.options import InferenceOptions
from clearpane.results.segmentation import Segmentation
from clearpane.scheduling.batcher import DynamicBatcher
from clearpane.scheduling.worker_pool import LargeImageLock, get_default_worker_count
from clearpane.segmenter import Segmenter

SegmentFunction = Callable[[np.ndarray], Segmentation]
"""Segments an RGB array. It is called on several threads."""


def map_in_order[I, R](
    function: Callable[[I], R], items: Iterable[I], *, worker_count: int | None = None
) -> Generator[R]:
    """Call `function` on each of `items` in a thread pool, and yield the results in input order.

    `items` is read lazily, at most `worker_count + 1` ahead of the consumer, so memory use is bounded. Closing the
    generator, or an exception, cancels the calls that have not started and waits for the running ones.

    Args:
        function: Called on worker threads.
        items: Iterated on the consumer's thread.
        worker_count: Number of threads. The default is the CPU count, within 2 to 16.

    Raises:
        Exception: What `function` raised, at that item's position.
    """
    worker_count = worker_count or get_default_worker_count()
    executor = ThreadPoolExecutor(worker_count, thread_name_prefix="worker")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def create_segment_function(segmenter: Segmenter, options: InferenceOptions) -> SegmentFunction:
    """Return a deterministic function for the threads of `map_in_order`. On a CPU, each call uses one core.

    It forms no batches, whose size would depend on timing.
    """
    free_slots = threading.Semaphore(segmenter.model.max_concurrency)

    def segment_pixels(pixels: np.ndarray) -> Segmentation:
        model_input = segmenter.preprocess(pixels, options)
        with free_slots:
            (output,) = segmenter.infer([model_input], concurrent=True)
        return segmenter.postprocess(model_input, output)

    return segment_pixels


class ConcurrentSegmenter:
    """Shares one model between the threads of `map_in_order`. It owns no thread and needs no closing.

    Decoding and postprocessing run concurrently. On a CPU, so does inference, with one thread for each image.

    >>> shared = ConcurrentSegmenter(segmenter, options)
    >>> masks = map_in_order(lambda path: shared.segment(path)[0].mask, paths)
    """

    def __init__(self, segmenter: Segmenter, options: InferenceOptions) -> None:
        self._segmenter, self._options = segmenter, options
        # Every thread that has called, since a batch job's worker returns with the next image as soon as it can.
        self._calling_thread_ids: set[int] = set()
        self._batcher = DynamicBatcher(count_backlog=self._calling_thread_ids.__len__)
        self._large_image_lock = LargeImageLock(get_default_worker_count())

    def segment(self, image: ImageInput, resources: ExitStack | None = None) -> tuple[Segmentation, DecodedImage]:
        """Segment `image`. Thread-safe.

        Args:
            image: A path, an encoded file, a PIL image or an RGB array.
            resources: Very large images are processed one at a time. Pass a stack to hold that lock until the stack
                closes, for example while a full-resolution output is encoded. By default it is released on return.

        Returns:
            The segmentation and the decoded image.

        Raises:
            ClearpaneError: The image is invalid, or inference failed.
        """
        with ExitStack() as local_resources:
            self._calling_thread_ids.add(threading.get_ident())
            on_size = partial(self._large_image_lock.acquire_if_large, resources or local_resources)
            model_input = self._segmenter.preprocess(image, self._options, on_size=on_size)
            output = self._batcher.infer(self._segmenter, model_input)
            return self._segmenter.postprocess(model_input, output), model_input.image
