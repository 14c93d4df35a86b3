"""The rig's scheduling policy, on a simulated clock."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clearpane.scheduling.camera_scheduler import CameraScheduler, find_facing_cameras

YAWS_RAD = {"front": 0.0, "left": math.pi / 2, "rear": math.pi, "right": -math.pi / 2}


def simulate_selections(cameras, priority_cameras, service_time_s, frame_rate_hz=1000, duration_s=30):
    """Return the times at which each camera is selected, with a minimum rate of 1.5 Hz."""
    scheduler, now_s = CameraScheduler(1.5), 0.0
    times_s, taken_frame_indices = {name: [] for name in cameras}, dict.fromkeys(cameras, -1)
    while now_s < duration_s:
        frame_index = int(now_s * frame_rate_hz)
        if ready_cameras := [name for name in cameras if taken_frame_indices[name] < frame_index]:
            name = scheduler.select_camera(ready_cameras, priority_cameras, now_s)
            times_s[name].append(now_s)
            taken_frame_indices[name] = frame_index
        now_s += service_time_s if ready_cameras else 0.001
    return times_s


@pytest.mark.parametrize(
    ("service_time_s", "frame_rate_hz", "expected_front_hz", "expected_other_hz"),
    [(0.07, 30, 10, 1.43), (0.25, 30, 2, 0.67), (0.005, 30, 30, 30), (0.1, 4, 4, 2)],
    ids=["minimum rate", "overload", "spare capacity", "slow cameras"],
)
def test_rates_follow_capacity(service_time_s, frame_rate_hz, expected_front_hz, expected_other_hz):
    times_s = simulate_selections(YAWS_RAD, {"front"}, service_time_s, frame_rate_hz)
    expected_rates_hz = [expected_front_hz, *[expected_other_hz] * 3]
    assert [len(each) / 30 for each in times_s.values()] == pytest.approx(expected_rates_hz, rel=0.06)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 8), st.integers(0, 3), st.floats(0.02, 0.5))
def test_no_camera_starves_and_priority_cameras_never_wait_for_two_others(camera_count, priority_count, service_time_s):
    cameras = list("abcdefgh"[:camera_count])
    times_s = simulate_selections(cameras, cameras[:priority_count], service_time_s)
    for each in times_s.values():
        assert np.diff([0, *each, 30]).max() <= 1 / 1.5 + 2 * camera_count * service_time_s
    if priority_count:
        priority_times_s = sorted(itertools.chain(*list(times_s.values())[:priority_count]))
        assert np.diff(priority_times_s).max() <= 2.01 * service_time_s


def test_priority_camera_without_frames_leaves_round_robin():
    times_s = simulate_selections(["left", "rear", "right"], {"front"}, 0.1)
    assert [len(each) for each in times_s.values()] == pytest.approx([100] * 3, abs=1)


@pytest.mark.parametrize(
    ("direction_deg", "expected"), [(10, {"front"}), (-175, {"rear"}), (-80, {"right"}), (45, {"front", "left"})]
)
def test_facing_cameras_are_those_nearest_to_direction(direction_deg, expected):
    assert find_facing_cameras(YAWS_RAD, math.radians(direction_deg)) == expected
