"""The health of one camera, for /diagnostics and the metrics."""

import math
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from clearpane.results.errors import ClearpaneError
from clearpane.results.obstacles import Obstacles
from clearpane.ros.metrics import CameraMetrics
from clearpane.ros.settings import NodeSettings

_TIMEOUT_CODES = ("no_frames", "no_depth", "stalled")


class HealthReport(NamedTuple):
    level: Literal["OK", "WARN", "ERROR"]
    code: str
    message: str
    values: dict[str, str]


class HealthMonitor:
    """Records a camera's events from the executor and worker threads, and reports its state to the watchdog timer.

    Args:
        camera: The camera's name.
        get_settings: Returns the current settings.
        metrics: The camera's series.
    """

    def __init__(self, camera: str, get_settings: Callable[[], NodeSettings], metrics: CameraMetrics) -> None:
        self._camera, self._get_settings, self._metrics = camera, get_settings, metrics
        self._last_image_s = self._last_frame_s = self._last_report_s = -math.inf
        self._last_report = HealthReport("ERROR", "stalled", "", {})
        self._timeout_code = ""
        metrics.healthy.set_function(lambda: self.compute_report().level != "ERROR")

    def record_image(self) -> None:
        self._last_image_s = time.monotonic()

    def record_complete_frame(self) -> None:
        """Record that an image has its depth, or needs none."""
        self._last_frame_s = time.monotonic()

    def record_scan(self, obstacles: Obstacles, age_s: float, is_tracked: bool) -> None:
        unranged_count = sum(pane.method == "assumed" and not pane.overhead for pane in obstacles.panes)
        self._metrics.ages.observe(max(age_s, 0))
        self._metrics.unranged.inc(unranged_count)
        values = {
            "age_ms": f"{age_s * 1000:.0f}",
            "panes": str(len(obstacles.panes)),
            "unranged_panes": str(unranged_count),
        }
        values["depth_used"] = str(obstacles.depth_used).lower()
        if is_tracked and obstacles.warnings:
            self._set_report(HealthReport("WARN", "depth_warning", "; ".join(obstacles.warnings), values))
        elif is_tracked:
            self._set_report(HealthReport("OK", "ok", "publishing", values))
        else:
            message = f"no odometry on {self._get_settings().odom_topic!r}, so glass is not remembered between frames"
            self._set_report(HealthReport("WARN", "no_memory", message, values))

    def record_error(self, error: ClearpaneError) -> None:
        self._metrics.count_error(error.code)
        self._set_report(HealthReport("ERROR", error.code, str(error), {}))

    def poll_report(self) -> HealthReport:
        """Return the current report. A timeout increments the error counter once, when it begins."""
        report = self.compute_report()
        timeout_code = report.code if report.code in _TIMEOUT_CODES else ""
        if timeout_code not in ("", self._timeout_code):
            self._metrics.count_error(timeout_code)
        self._timeout_code = timeout_code
        return report

    def compute_report(self) -> HealthReport:
        """Return the current report, with no side effect."""
        camera, now_s = self._get_settings().get_cameras()[self._camera], time.monotonic()
        input_timeout_s, result_timeout_s = self._compute_timeouts_s()
        if now_s - self._last_image_s > input_timeout_s:
            return HealthReport("ERROR", "no_frames", f"no images on {camera.image_topic!r}; check the camera", {})
        if camera.depth_topic and now_s - self._last_frame_s > input_timeout_s:
            message = f"no depth on {camera.depth_topic!r} within {camera.max_depth_skew_ms:g} ms of an image"
            return HealthReport("ERROR", "no_depth", message, {})
        if now_s - self._last_report_s > result_timeout_s:
            return HealthReport("ERROR", "stalled", f"no inference result for {result_timeout_s:.2g} s", {})
        return self._last_report

    def _compute_timeouts_s(self) -> tuple[float, float]:
        """Return the timeout of the inputs, and that of the results, which in a rig also wait for the scheduler."""
        settings = self._get_settings()
        input_timeout_s = max(1.0, 2 * settings.max_age_ms / 1000)
        return input_timeout_s, input_timeout_s + (len(settings.rig) > 1) / settings.min_camera_rate_hz

    def _set_report(self, report: HealthReport) -> None:
        self._last_report, self._last_report_s = report, time.monotonic()
