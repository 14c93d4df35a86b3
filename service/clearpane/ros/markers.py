"""Converts tracks to RViz markers."""

import cmath
import math
from collections.abc import Iterable

from builtin_interfaces.msg import Duration
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from clearpane.obstacles import Track

_THICKNESS_M, _TEXT_HEIGHT_M = 0.03, 0.2
_LIFETIME_S = 2  # so that the markers do not outlive the node
_GLASS_COLOR, _MIRROR_COLOR = (0.0, 0.75, 1.0), (1.0, 0.27, 0.75)


def make_track_markers(header: Header, tracks: Iterable[Track], height_m: float) -> MarkerArray:
    """Return markers that replace the previous ones: a box of `height_m` and a label for each track.

    A box's opacity is proportional to its track's confidence.
    """
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for track in tracks:
        start, end = (complex(*end_m) for end_m in track.ends_m)
        center, yaw_rad = (start + end) / 2, cmath.phase(end - start)
        red, green, blue = _MIRROR_COLOR if track.class_name == "mirror" else _GLASS_COLOR
        fields = {"header": header, "id": track.track_id, "lifetime": Duration(sec=_LIFETIME_S)}
        box_color = ColorRGBA(r=red, g=green, b=blue, a=0.6 * track.confidence)
        box = Marker(ns="panes", type=Marker.CUBE, color=box_color, **fields)
        box.scale.x, box.scale.y, box.scale.z = max(abs(end - start), _THICKNESS_M), _THICKNESS_M, height_m
        box.pose.orientation.z, box.pose.orientation.w = math.sin(yaw_rad / 2), math.cos(yaw_rad / 2)
        label = Marker(ns="labels", type=Marker.TEXT_VIEW_FACING, color=ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0), **fields)
        label.text, label.scale.z = f"{track.class_name}:{track.track_id}", _TEXT_HEIGHT_M
        for marker, z_m in ((box, height_m / 2), (label, height_m + _TEXT_HEIGHT_M)):
            marker.pose.position.x, marker.pose.position.y, marker.pose.position.z = center.real, center.imag, z_m
            markers.append(marker)
    return MarkerArray(markers=markers)
