"""Converts results to ROS messages."""

from array import array

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from nav_msgs.msg import OccupancyGrid as OccupancyGridMessage
from sensor_msgs.msg import Image, LaserScan, PointCloud2, PointField
from std_msgs.msg import Header

from clearpane.obstacles.glass_map import OccupancyGrid
from clearpane.results.obstacles import Scan
from clearpane.ros.health import HealthReport

_CLOUD_STEP_M = 0.2


def make_mask_message(header: Header, mask: np.ndarray) -> Image:
    """Return the uint8 `mask` as a mono8 `Image`."""
    height, width = mask.shape
    return Image(header=header, height=height, width=width, encoding="mono8", step=width, data=_to_array("B", mask))


def make_scan_message(header: Header, scan: Scan) -> LaserScan:
    """Return `scan` as a `LaserScan`."""
    return LaserScan(
        header=header,
        angle_min=scan.angle_min,
        angle_max=float(scan.angles[-1]),
        angle_increment=scan.angle_increment,
        range_min=0.0,
        range_max=scan.range_max,
        ranges=_to_array("f", scan.to_laser_ranges().astype(np.float32)),
    )


def make_cloud_message(header: Header, scan: Scan, height_m: float) -> PointCloud2:
    """Return a `PointCloud2` with a column of points up to `height_m` at the end of each glass beam."""
    ranges_m = scan.to_laser_ranges()
    glass = np.isfinite(ranges_m)
    ranges_m, angles = ranges_m[glass, None], scan.angles[glass, None]
    heights_m = np.arange(min(_CLOUD_STEP_M, height_m) / 2, height_m, _CLOUD_STEP_M)
    axes = np.broadcast_arrays(ranges_m * np.cos(angles), ranges_m * np.sin(angles), heights_m)
    points = np.stack(axes, axis=-1).astype("<f4").reshape(-1, 3)
    return PointCloud2(
        header=header,
        height=1,
        width=len(points),
        fields=[
            PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1) for i, name in enumerate("xyz")
        ],
        point_step=12,
        row_step=points.nbytes,
        data=_to_array("B", points),
        is_dense=True,
    )


def make_grid_message(header: Header, grid: OccupancyGrid) -> OccupancyGridMessage:
    """Return `grid` as a `nav_msgs/OccupancyGrid`."""
    message = OccupancyGridMessage(header=header, data=_to_array("b", grid.data))
    info = message.info
    info.map_load_time, info.resolution = header.stamp, grid.resolution_m
    info.height, info.width = grid.data.shape
    info.origin.position.x, info.origin.position.y = map(float, grid.origin_m)
    return message


def make_status_message(name: str, hardware_id: str, report: HealthReport) -> DiagnosticStatus:
    """Return `report` as a `DiagnosticStatus`."""
    values = [KeyValue(key=key, value=value) for key, value in {"code": report.code, **report.values}.items()]
    level = getattr(DiagnosticStatus, report.level)
    return DiagnosticStatus(level=level, name=name, message=report.message, hardware_id=hardware_id, values=values)


def _to_array(typecode: str, values: np.ndarray) -> array:
    """Return `values` as an `array`. rclpy validates any other sequence element by element in Python."""
    return array(typecode, values.tobytes())
