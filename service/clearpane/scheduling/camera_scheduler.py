"""Selects the camera of a rig whose frame is processed next, when inference cannot keep up with all of them."""

import math
from collections.abc import Collection, Mapping

_TIE_MARGIN_RAD = math.radians(15)  # two cameras that face to either side of the direction both have priority


def find_facing_cameras(yaws_rad: Mapping[str, float], direction_rad: float) -> set[str]:
    """Return the cameras whose yaw is nearest to `direction_rad`, both in the robot frame.

    >>> find_facing_cameras({"front": 0.0, "rear": math.pi}, -3.0)
    {'rear'}
    """
    offsets_rad = {name: abs(math.remainder(yaw_rad - direction_rad, math.tau)) for name, yaw_rad in yaws_rad.items()}
    max_offset_rad = min(offsets_rad.values(), default=0) + _TIE_MARGIN_RAD
    return {name for name, offset_rad in offsets_rad.items() if offset_rad <= max_offset_rad}


class CameraScheduler:
    """Gives each camera a minimum rate, and the remaining capacity to the priority cameras. Not thread-safe.

    If the capacity is too low for the minimum rate, the priority cameras get every second frame, and the others share
    the rest round-robin. The scheduler is work-conserving: it selects a camera whenever one is ready.

    Attributes:
        min_rate_hz: The rate below which a camera preempts the priority cameras.
    """

    def __init__(self, min_rate_hz: float) -> None:
        self.min_rate_hz = min_rate_hz
        self._selected_at_s: dict[str, float] = {}
        self._previous_camera: str | None = None

    def select_camera(self, ready_cameras: Collection[str], priority_cameras: Collection[str], now_s: float) -> str:
        """Return one of `ready_cameras`, and record that it was selected.

        Args:
            ready_cameras: The cameras that have an unprocessed frame. It must not be empty.
            priority_cameras: The cameras that face the direction of travel.
            now_s: A monotonic time.
        """
        queue = sorted(ready_cameras, key=lambda name: self._selected_at_s.get(name, -math.inf))
        is_overdue = now_s - self._selected_at_s.get(queue[0], -math.inf) >= 1 / self.min_rate_hz
        if is_overdue and self._previous_camera in priority_cameras:
            selected = queue[0]
        else:
            selected = next((name for name in queue if name in priority_cameras), queue[0])
        self._selected_at_s[selected], self._previous_camera = now_s, selected
        return selected
