"""Measure the latency from capture to first mark through `clearpane ros`, and the driving speed that it allows.

    .ci/ros && .venv-ros/bin/python -m benchmarks.ros_node [--rig] [--seconds 60] [--size small] [--model DIR]

A 640×480 camera with depth publishes at 30 Hz. An age runs from a frame's stamp until a subscriber has its scan.

--rig measures each camera's rate instead, with deploy/ros/rig.yaml: four 640×480 cameras at 15 Hz, of which the front
one has depth, on a robot that moves forward. It exits with 1 if the target is missed.
"""

import argparse
import math
import time

import numpy as np

from clearpane.obstacles import Pose
from clearpane.results.camera import Camera
from testing import ros_harness, scenes
from testing.renderer import RenderedFrame, make_camera

COSTMAP_PERIOD_S, CONTROLLER_PERIOD_S = 0.2, 0.05  # a costmap at 5 Hz and a controller at 20 Hz
BRAKING_M_S2, MARGIN_M = 0.5, 0.3
MIN_FORWARD_RATE_HZ, MIN_OTHER_RATE_HZ = 8, 1
AGE_METRIC = "clearpane_ros_result_age_seconds"


def compute_max_speed_m_s(delay_s: float, detection_range_m: float) -> float:
    """Return the speed from which a robot that brakes after `delay_s` stops `MARGIN_M` short."""
    return BRAKING_M_S2 * (math.sqrt(delay_s**2 + 2 * (detection_range_m - MARGIN_M) / BRAKING_M_S2) - delay_s)


def publish_rendered_frames(simulated_camera: ros_harness.SimulatedCamera, camera: Camera, has_depth: bool) -> None:
    """Make `simulated_camera` publish the view of a doorway that is 3 m in front of `camera`."""
    frame = RenderedFrame(scenes.make_doorway_scene(3).faces, camera.model_copy(update={"yaw_deg": 0.0}))
    simulated_camera.image = ros_harness.make_image_message(frame.render_color(), "rgb8")
    simulated_camera.info = ros_harness.make_info_message(camera)
    if has_depth:
        simulated_camera.depth = ros_harness.make_image_message(frame.render_depth_mm(0.004, 0.15), "16UC1")


def record_scans(robot: ros_harness.Robot, frame_rate_hz: float, duration_s: float) -> dict[str, float]:
    """Publish for `duration_s` after a warm-up, and return the increase of each of the node's metrics."""
    robot.pose, robot.period_s = Pose(0, 0, 0), 1 / frame_rate_hz
    robot.wait_until(lambda: len(robot.ages_s) >= 30)
    before = robot.get_metrics()
    robot.ages_s.clear()
    robot.arrivals_s.clear()
    end_s = time.monotonic() + duration_s
    robot.wait_until(lambda: time.monotonic() > end_s, duration_s + 10)
    return {name: value - before.get(name, 0) for name, value in robot.get_metrics().items()}


def measure_camera(flags: list[str], size: str, frame_rate_hz: float, duration_s: float) -> None:
    camera = make_camera(0.8, pitch_deg=10)
    extrinsics = {"camera_position_m": list(camera.position_m), "camera_pitch_deg": camera.pitch_deg}
    with ros_harness.start_robot_with_node(*flags, size=size, depth_topic="camera/depth", **extrinsics) as robot:
        publish_rendered_frames(robot, camera, has_depth=True)
        record_scans(robot, frame_rate_hz, duration_s)

    ages_s = np.array(robot.ages_s)
    # Glass that appears just after one frame is first marked by the next frame's scan.
    first_mark_s = np.quantile(ages_s[:-1] + np.diff(robot.arrivals_s), 0.99)
    delay_s = first_mark_s + COSTMAP_PERIOD_S + CONTROLLER_PERIOD_S
    print("| size | scans/s | age, median | age, p99 | to first mark, p99 | seen from 1.5 m | from 3 m |")
    print("| --- " * 7 + "|")
    times = [f"{1000 * time_s:.0f} ms" for time_s in (np.median(ages_s), np.quantile(ages_s, 0.99), first_mark_s)]
    speeds = [f"{compute_max_speed_m_s(delay_s, detection_range_m):.2f} m/s" for detection_range_m in (1.5, 3)]
    print("|", " | ".join([size, f"{len(ages_s) / duration_s:.1f}", *times, *speeds]), "|")


def measure_rig(flags: list[str], size: str, frame_rate_hz: float, duration_s: float) -> bool:
    """Print each camera's rate, and return whether the rig meets its target."""
    rig = {name: make_camera(0.8, pitch_deg=10, yaw_deg=yaw_deg) for name, yaw_deg in ros_harness.RIG_YAWS_DEG.items()}
    depth_topic = {"front.depth_topic": "front/depth"}
    with ros_harness.start_robot_with_node(*flags, rig=rig, size=size, **depth_topic) as robot:
        for name, camera in rig.items():
            publish_rendered_frames(robot.cameras[name], camera, has_depth=name == "front")
        robot.velocity_m_s = 0.05
        increases = record_scans(robot, frame_rate_hz, duration_s)

    print("| camera | scans/s | age, mean | errors | scans that cover it |")
    print("| --- " * 5 + "|")
    rates_hz, ranges_m = {}, np.array([scan.ranges for scan in robot.scans])
    for name, camera in rig.items():
        count, sum_s = (increases[f'{AGE_METRIC}_{part}{{camera="{name}"}}'] for part in ("count", "sum"))
        error_count = sum(value for key, value in increases.items() if f'faults_total{{camera="{name}"' in key)
        beam_index = round((camera.yaw_deg + 180) / 360 * ranges_m.shape[1]) % ranges_m.shape[1]
        rates_hz[name], known_fraction = count / duration_s, np.mean(~np.isnan(ranges_m[:, beam_index]))
        age_ms = 1000 * sum_s / max(count, 1)
        print(f"| {name} | {rates_hz[name]:.1f} | {age_ms:.0f} ms | {error_count:.0f} | {known_fraction:.0%} |")
    is_met = rates_hz["front"] >= MIN_FORWARD_RATE_HZ and min(rates_hz.values()) >= MIN_OTHER_RATE_HZ
    print(
        f"\nsize {size}, cameras at {frame_rate_hz:g} Hz, {len(robot.ages_s) / duration_s:.1f} fused scans/s, "
        f"{increases['process_cpu_seconds_total'] / duration_s:.2f} cores in the node\n"
        f"front ≥ {MIN_FORWARD_RATE_HZ} Hz and every camera ≥ {MIN_OTHER_RATE_HZ} Hz: {'pass' if is_met else 'FAIL'}"
    )
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rig", action="store_true")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--hz", type=float, help="each camera's frame rate: 30, or 15 with --rig")
    parser.add_argument("--size", help="default, or small with --rig")
    parser.add_argument("--model")
    options = parser.parse_args()
    flags = ["--model", options.model] if options.model else []
    with ros_harness.init_loopback_ros():
        if not options.rig:
            measure_camera(flags, options.size or "default", options.hz or 30, options.seconds)
        elif not measure_rig(flags, options.size or "small", options.hz or 15, options.seconds):
            raise SystemExit(1)


if __name__ == "__main__":
    main()
