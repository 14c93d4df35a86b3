"""Obstacle result types, in meters in the robot frame. Their pydantic JSON form is the wire format."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

BeamState = Literal["glass", "clear", "unknown"]
RangingMethod = Literal["depth", "lidar", "floor", "assumed"]
GroundSegment = tuple[tuple[float, float], tuple[float, float]]


class ObstacleSettings(BaseModel):
    """The parameters of the robot and the building that ranging uses."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    robot_height_m: float = Field(default=1.5, gt=0, le=10, description="Glass above this height blocks nothing.")
    rail_height_m: float | None = Field(
        default=None, ge=0, le=1, description="How far above the floor all glass begins, if that is known."
    )
    near_range_m: float = Field(
        default=0.2, ge=0.05, le=5, description="How far from the camera to mark glass that cannot be ranged."
    )
    max_range_m: float = Field(default=10.0, ge=5, le=50, description="Glass beyond this range is unknown in the scan.")


class PaneEdges(BaseModel):
    """The directions from the camera to a pane's edges. They are measured in the image, so no range affects them.

    Each pair is for the right end and the left end.
    """

    model_config = ConfigDict(frozen=True)

    bearings_rad: tuple[float, float] = Field(description="Counterclockwise from the robot's x axis.")
    is_side_visible: tuple[bool, bool] = Field(
        description="False where the image border cuts the pane, or its region continues as another pane."
    )
    bottom_elevations_rad: tuple[float, float] | None = Field(
        description="Of a line fitted to the bottom edge; negative below the horizon. Null: it is out of view."
    )
    top_elevations_rad: tuple[float, float] | None = Field(description="The same for the top edge.")


class Pane(BaseModel):
    """One planar section of glass or mirror. A region that turns a corner is two panes."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    class_name: str = Field(alias="class", description="The model's class: glass or mirror.")
    confidence: float
    method: RangingMethod = Field(
        description="The source of the near bound: depth, lidar returns, the floor line, or no measurement."
    )
    overhead: bool = Field(description="Above the robot, so not in the scan.")
    range_m: float | None = Field(
        description="The near bound from the robot's origin to the nearest point. Null: overhead and unranged."
    )
    ends_m: GroundSegment | None = Field(description="The right and left ends at the near bound, as x, y.")
    at_most_m: float | None = Field(default=None, description="The far bound of `range_m`.")
    far_ends_m: GroundSegment | None = Field(
        default=None, description="The ends at the far bound, on the same rays from the camera as `ends_m`."
    )
    edges: PaneEdges | None = Field(default=None, description="Null for a tracked pane that is not in this frame.")
    track_id: int | None = Field(default=None, description="Constant across frames. Null without tracking.")


class Scan(BaseModel):
    """Beams from the robot's origin, counterclockwise in radians, as in `sensor_msgs/LaserScan`."""

    model_config = ConfigDict(frozen=True)

    angle_min: float
    angle_increment: float
    range_max: float
    ranges: list[float | None] = Field(description="The near bound in meters where the state is glass, else null.")
    states: list[BeamState]
    at_most: list[float | None] = Field(description="The far bound in meters where the state is glass, else null.")

    @classmethod
    def from_laser(
        cls, angle_min: float, angle_increment: float, range_max: float, ranges: np.ndarray, at_most: np.ndarray
    ) -> Self:
        """Create a scan from REP 117 `ranges`, inverting `to_laser_ranges`. `at_most` holds the far bounds."""
        glass = np.isfinite(ranges)
        return cls(
            angle_min=angle_min,
            angle_increment=angle_increment,
            range_max=range_max,
            ranges=_round_known_values(ranges, glass),
            states=np.where(glass, "glass", np.where(np.isnan(ranges), "unknown", "clear")).tolist(),
            at_most=_round_known_values(at_most, glass & np.isfinite(at_most)),
        )

    @property
    def angles(self) -> np.ndarray:
        return self.angle_min + self.angle_increment * np.arange(len(self.ranges))

    def to_laser_ranges(self) -> np.ndarray:
        """Return the ranges in the ROS convention (REP 117): +inf where clear and NaN where unknown."""
        ranges = np.array(self.ranges, dtype=np.float64)
        ranges[np.array(self.states) == "clear"] = np.inf
        return ranges


class Obstacles(BaseModel):
    """The panes and the scan of one frame."""

    model_config = ConfigDict(frozen=True)

    panes: list[Pane]
    scan: Scan
    model: str
    depth_used: bool = Field(default=False, description="False if there was no depth, or it had no reading.")
    unusable_fraction: float = Field(
        default=0.0, description="The fraction of the image that is covered, blurred or badly exposed."
    )
    warnings: list[str] = Field(default_factory=list, description="Why the depth or the extrinsics may be wrong.")
    timings_ms: dict[str, float] = Field(default_factory=dict)


def _round_known_values(values_m: np.ndarray, known: np.ndarray) -> list[float | None]:
    return [value if keep else None for value, keep in zip(values_m.round(3).tolist(), known.tolist(), strict=True)]
