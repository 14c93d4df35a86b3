"""Publishes health reports on /diagnostics, and logs each change."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import Header

from clearpane.ros.health import HealthReport
from clearpane.ros.outputs import make_status_message


class ComponentReport(NamedTuple):
    """The report of a camera, the lidar or the map."""

    name: str
    hardware_id: str
    report: HealthReport


class DiagnosticsPublisher:
    """Publishes one `DiagnosticStatus` for each component of `node`."""

    def __init__(self, node: Any) -> None:
        self._node, self._publisher = node, node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._logged_codes: dict[str, str] = {}

    def publish_reports(self, reports: Iterable[ComponentReport]) -> None:
        node, statuses = self._node, []
        for name, hardware_id, report in reports:
            statuses.append(make_status_message(f"{node.get_fully_qualified_name()}: {name}", hardware_id, report))
            if report.code != self._logged_codes.get(name):
                self._logged_codes[name] = report.code
                # A ROS logger allows only one severity per call site.
                if report.level == "OK":
                    node.get_logger().info(f"{name}: {report.message}")
                else:
                    node.get_logger().warning(f"{name}: {report.code}: {report.message}")
        self._publisher.publish(DiagnosticArray(header=Header(stamp=node.get_clock().now().to_msg()), status=statuses))
