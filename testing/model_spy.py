"""A spy that blocks inference, for tests of queueing and batching."""

import threading

from testing.servers import TIMEOUT_S, wait_until


class BlockingModelSpy:
    """Wraps `model.predict`: records each batch, and blocks it until `release` is called.

    Attributes:
        batches: The pixels of each call, in order.
        concurrent_flags: The `concurrent` argument of each call.
        before_run: Called with the pixels after the release. Replace it to inject an error.
    """

    def __init__(self, model):
        self.batches, self.concurrent_flags, self.before_run = [], [], lambda pixels: None
        self._released, self._run = threading.Event(), model.predict
        model.predict = self

    def __call__(self, pixels, *, concurrent=False):
        self.concurrent_flags.append(concurrent)
        self.batches.append(pixels)
        assert self._released.wait(TIMEOUT_S)
        self.before_run(pixels)
        return self._run(pixels, concurrent=concurrent)

    def wait_for_calls(self, call_count):
        """Block until `model.predict` has been called `call_count` times."""
        wait_until(lambda: len(self.batches) >= call_count)

    def release(self):
        """Unblock the current call and all later ones."""
        self._released.set()
