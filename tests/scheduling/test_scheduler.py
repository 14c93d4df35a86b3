import threading
from contextlib import closing, nullcontext

import numpy as np
import pytest

from clearpane import Segmenter
from clearpane.results.errors import InferenceError, NotReadyError, OverloadedError
from clearpane.scheduling.job import Job
from clearpane.scheduling.scheduler import Scheduler
from testing.images import compute_iou, make_test_image, make_test_labels
from testing.servers import TIMEOUT_S, wait_until


@pytest.fixture
def batching_segmenter(toy_model):
    segmenter = Segmenter(toy_model, "cpu", threads=1)
    segmenter.model.max_batch = 3
    return segmenter


@pytest.fixture
def scheduler():
    with closing(Scheduler(worker_count=6)) as running:
        yield running


def submit_images(scheduler, segmenter, spy, images):
    """Submit `images` so that the first is blocked in inference and the others are queued in order."""
    futures = []
    for count, image in enumerate(images):
        model_input = segmenter.preprocess(image)
        futures.append(
            scheduler.submit(Job(lambda job, model_input=model_input: scheduler.segment(job, segmenter, model_input)))
        )
        wait_until(lambda count=count: spy.batches and scheduler.inference_queue_depth == count)
    return futures


def test_queued_inputs_of_one_shape_share_a_batch_and_keep_their_masks(scheduler, batching_segmenter, block_model):
    transforms = [np.copy, np.flipud, np.rot90, np.fliplr, np.copy, np.flipud]
    spy = block_model(batching_segmenter)
    futures = submit_images(
        scheduler, batching_segmenter, spy, [transform(make_test_image()) for transform in transforms]
    )
    spy.release()
    for transform, future in zip(transforms, futures, strict=True):
        assert compute_iou(future.result(TIMEOUT_S).mask, transform(make_test_labels())) > 0.95
    assert [batch.shape[:2] for batch in spy.batches] == [(1, 252), (3, 252), (1, 336), (1, 252)]


def test_input_that_fails_a_batch_fails_alone(scheduler, batching_segmenter, block_model):
    def fail_on_mirrored(pixels):
        if (pixels[:, 0, 0, 0] > 128).any():  # only the mirrored image has a bright top left corner
            raise InferenceError("failed")

    spy = block_model(batching_segmenter)
    spy.before_run = fail_on_mirrored
    *good, bad, last = submit_images(
        scheduler,
        batching_segmenter,
        spy,
        [make_test_image(), make_test_image(), np.fliplr(make_test_image()), make_test_image()],
    )
    spy.release()
    assert isinstance(bad.exception(TIMEOUT_S), InferenceError)
    assert all(future.result(TIMEOUT_S).mask.any() for future in [*good, last])


def submit_segment_job(scheduler, segmenter, before_inference=lambda: None):
    def segment_image(job):
        before_inference()
        return scheduler.segment(job, segmenter, segmenter.preprocess(make_test_image()))

    return scheduler.submit(Job(segment_image))


def test_sequential_jobs_use_every_thread(scheduler, toy_model, block_model):
    segmenter = Segmenter(toy_model, "cpu", threads=2)
    spy = block_model(segmenter)
    spy.release()
    for _ in range(20):
        submit_segment_job(scheduler, segmenter).result(TIMEOUT_S)
    assert spy.concurrent_flags == [False] * 20


@pytest.mark.parametrize(("thread_count", "job_count", "running_count"), [(1, 4, 1), (2, 4, 2), (4, 6, 4), (8, 4, 1)])
def test_backlog_runs_one_inference_per_thread_if_it_fills_most_threads(
    scheduler, toy_model, block_model, thread_count, job_count, running_count
):
    segmenter, barrier = Segmenter(toy_model, "cpu", threads=thread_count), threading.Barrier(job_count)
    expected, spy = segmenter.segment(make_test_image()), block_model(segmenter)
    futures = [submit_segment_job(scheduler, segmenter, lambda: barrier.wait(TIMEOUT_S)) for _ in range(job_count)]
    wait_until(lambda: len(spy.batches) + scheduler.inference_queue_depth == job_count)
    spy.wait_for_calls(running_count)
    assert spy.concurrent_flags == [running_count > 1] * running_count
    spy.release()
    for future in futures:
        assert np.array_equal(future.result(TIMEOUT_S).probability, expected.probability)


def test_inference_on_every_thread_runs_alone(scheduler, toy_model, block_model):
    segmenter = Segmenter(toy_model, "cpu", threads=2)
    spy = block_model(segmenter)
    futures = submit_images(scheduler, segmenter, spy, [make_test_image()] * 3)
    assert spy.concurrent_flags == [False]
    spy.release()
    assert all(future.result(TIMEOUT_S).mask.any() for future in futures)
    assert spy.concurrent_flags[1]


def test_large_images_are_serialized_and_small_ones_are_not(scheduler):
    release, admitted_sides = threading.Event(), []

    def submit_job(side):
        def hold_pixels(job):
            scheduler.reserve_pixels(job, side, side)
            admitted_sides.append(side)
            release.wait(TIMEOUT_S)

        return scheduler.submit(Job(hold_pixels))

    futures = [submit_job(10_000), submit_job(10_000), submit_job(3000)]
    wait_until(lambda: len(admitted_sides) == 2)
    assert sorted(admitted_sides) == [3000, 10_000]
    release.set()
    assert [future.exception(TIMEOUT_S) for future in futures] == [None] * 3


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_dead_worker_fails_the_health_check(scheduler):
    def exit_thread(job):
        raise SystemExit

    scheduler.check_health()
    scheduler.submit(Job(exit_thread))
    with pytest.raises(NotReadyError, match="stopped"):
        wait_until(scheduler.check_health)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_slow_job_causes_load_shedding_unless_the_service_time_is_frozen(is_frozen):
    with closing(Scheduler(max_queue_s=1e-9, worker_count=1)) as scheduler:
        with scheduler.freeze_service_time() if is_frozen else nullcontext():
            scheduler.submit(Job(lambda job: None, {"infer": 1.0})).result(TIMEOUT_S)
        released = threading.Event()
        for _ in range(3):
            scheduler.submit(Job(lambda job: released.wait(TIMEOUT_S)))
        with nullcontext() if is_frozen else pytest.raises(OverloadedError):
            scheduler.check_capacity()
        released.set()
