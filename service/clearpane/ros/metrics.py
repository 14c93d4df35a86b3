"""The node's Prometheus metrics. The label values are the configured camera names and the error codes."""

from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, Summary, start_http_server

from clearpane.results.errors import BadParameterError
from clearpane.results.segmentation import Segmentation
from clearpane.ros.errors import ERROR_CODES
from clearpane.ros.frame_statistics import measure_brightness_and_sharpness, measure_glass_fraction_and_confidence
from clearpane.ros.settings import NodeSettings

_AGE_BUCKETS_S = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2)
_STATISTICS = {
    "brightness": "The mean gray level of a frame, from 0 to 1.",
    "sharpness": "The ratio of a frame's Laplacian to its gradient.",
    "unusable_ratio": "The fraction of a frame that is unusable. A blind frame counts as 1.",
    "glass_ratio": "The fraction of a frame that is glass or mirror.",
    "confidence": "The mean probability in the mask, for frames that have glass.",
}


class NodeMetrics:
    """The metric families. With the parameter `cameras`, a camera's series have the label `camera`.

    Attributes:
        registry: The collectors.
        cameras: The series of each camera, by name.
        component_healthy: The health of the optional inputs and outputs, by `component`.
    """

    def __init__(self, settings: NodeSettings) -> None:
        self._settings, self.registry = settings, CollectorRegistry()
        ProcessCollector(registry=self.registry)
        options: dict = {"namespace": "clearpane_ros", "registry": self.registry}
        labels = ["camera"] if settings.rig else []
        self.ages = Histogram(
            "result_age_seconds", "Time from capture to scan publication.", labels, buckets=_AGE_BUCKETS_S, **options
        )
        self.dropped = Counter("dropped_frames_total", "Frames replaced by a newer one.", labels, **options)
        self.errors = Counter("faults_total", "Failed frames and input timeouts.", [*labels, "code"], **options)
        self.unranged = Counter("unranged_panes_total", "Blocking panes with an assumed range.", labels, **options)
        self.healthy = Gauge("healthy", "1 while frames are being processed without error.", labels, **options)
        self.statistics = {name: Summary(name, text, labels, **options) for name, text in _STATISTICS.items()}
        self.component_healthy = Gauge(
            "component_healthy", "1 while a configured component works.", ["component"], **options
        )
        self.cameras = {name: CameraMetrics(self, name) for name in settings.get_cameras()}

    def start_server(self) -> None:
        """Serve the metrics on a daemon thread, unless `metrics_port` is 0.

        Raises:
            BadParameterError: The address cannot be bound.
        """
        host, port = self._settings.metrics_host, self._settings.metrics_port
        try:
            if port:
                start_http_server(port, host, self.registry)
        except OSError as error:
            cause = f"cannot listen on {host}:{port} ({error.strerror})"
            raise BadParameterError(f"parameter metrics_port: {cause}; choose another, or 0 for none") from None


class CameraMetrics:
    """One camera's series. All exist from the start, so that an alert can match a camera that never sent a frame."""

    def __init__(self, families: NodeMetrics, camera: str) -> None:
        def get_series(family: Any) -> Any:
            return family.labels(camera) if camera else family

        self._errors, self._label_values = families.errors, [camera] if camera else []
        self.ages, self.dropped, self.unranged, self.healthy = map(
            get_series, (families.ages, families.dropped, families.unranged, families.healthy)
        )
        self._statistics = {name: get_series(family) for name, family in families.statistics.items()}
        for code in ERROR_CODES:
            self._errors.labels(*self._label_values, code)

    def count_error(self, code: str) -> None:
        self._errors.labels(*self._label_values, code).inc()

    def observe_frame(self, pixels: np.ndarray, segmentation: Segmentation | None) -> None:
        """Record the statistics of the RGB array `pixels`. `segmentation` is None for a blind frame."""
        values: dict[str, float | None] = {"unusable_ratio": segmentation.unusable_fraction if segmentation else 1.0}
        values["brightness"], values["sharpness"] = measure_brightness_and_sharpness(pixels)
        if segmentation:
            values["glass_ratio"], values["confidence"] = measure_glass_fraction_and_confidence(segmentation)
        for name, value in values.items():
            if value is not None:
                self._statistics[name].observe(value)
