"""A planar lidar scan, which ranging uses as evidence of the solid parts of a pane's plane."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from clearpane.results.errors import BadParameterError
from clearpane.results.validation_errors import format_validation_error

MAX_LIDAR_BEAM_COUNT = 16384
_Angle = Annotated[float, Field(ge=-2 * math.tau, le=2 * math.tau)]
_Coordinate = Annotated[float, Field(ge=-100, le=100)]


class LidarScan(BaseModel):
    """The fields of `sensor_msgs/LaserScan`, and the lidar's pose in the robot frame at the image's capture time.

    Other fields of the message are ignored. For a lidar that is mounted upside down, negate both angles.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    angle_min: _Angle = Field(description="The first beam's angle in radians, counterclockwise from above.")
    angle_increment: _Angle
    ranges: list[float | None] = Field(
        max_length=MAX_LIDAR_BEAM_COUNT, description="Meters. Null, NaN, infinity and 0 mean no return."
    )
    range_min: FiniteFloat = Field(default=0.0, description="A shorter range is no return.")
    range_max: float = Field(default=100.0, gt=0, description="This range or a longer one is no return.")
    position_m: tuple[_Coordinate, _Coordinate] = Field(default=(0.0, 0.0), description="The lidar's x and y.")
    yaw_deg: FiniteFloat = 0.0

    def to_points_m(self) -> np.ndarray:
        """Return the returns in the robot frame, as x + iy."""
        ranges_m = np.array(self.ranges, np.float64)
        beams = np.flatnonzero((ranges_m > 0) & (ranges_m >= self.range_min) & (ranges_m < self.range_max))
        angles_rad = math.radians(self.yaw_deg) + self.angle_min + self.angle_increment * beams
        return complex(*self.position_m) + ranges_m[beams] * np.exp(1j * angles_rad)


LidarInput = LidarScan | Mapping[str, Any] | str | bytes


def parse_lidar_scan(source: LidarInput) -> LidarScan:
    """Validate `source`, which is a `LidarScan`, a mapping or JSON.

    Raises:
        BadParameterError: `source` is not a valid scan.
    """
    try:
        if isinstance(source, str | bytes):
            return LidarScan.model_validate_json(source)
        return LidarScan.model_validate(source)
    except ValidationError as error:
        raise BadParameterError(format_validation_error(error, lambda path: f"lidar.{path}".rstrip("."))) from error
