"""The node's ROS parameters."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from clearpane.obstacles.glass_map import DEFAULT_HALF_LIFE_S
from clearpane.results.camera import DEFAULT_DEPTH_SCALE, MAX_DEPTH_SCALE
from clearpane.results.errors import BadParameterError
from clearpane.results.obstacles import ObstacleSettings
from clearpane.results.validation_errors import format_validation_error

MAX_CAMERA_COUNT = 16
SINGLE_CAMERA = ""
"""The name of the camera that the top-level parameters describe, without `cameras`."""

TRACKING_PARAMETERS = {"clear_after_s", "hold_range_m", "forget_after_s", "stale_after_s"}
RUNTIME_PARAMETERS = {
    *ObstacleSettings.model_fields,
    *TRACKING_PARAMETERS,
    *("threshold", "max_age_ms", "min_camera_rate_hz"),
}
"""The parameters that can be changed while the node runs."""

_BUILTIN_PARAMETER_PREFIXES = ("use_sim_time", "start_type_description_service", "qos_overrides.")
_INHERITED_PARAMETERS = {"depth_scale", "depth_rectified", "rectified", "max_depth_skew_ms"}

# A name is a token of a topic name, and the value of a metric label.
_CameraName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*$", max_length=32)]


class CameraSettings(BaseModel):
    """The parameters of one camera."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    image_topic: str = Field(default="image", min_length=1)
    camera_info_topic: str = ""
    depth_topic: str = ""
    depth_scale: float = Field(default=DEFAULT_DEPTH_SCALE, ge=1e-6, le=MAX_DEPTH_SCALE)
    depth_rectified: bool = True
    rectified: bool | None = None
    max_depth_skew_ms: float = Field(default=20.0, ge=0)
    camera_position_m: tuple[float, float, float] | None = None
    camera_roll_deg: float = 0.0
    camera_pitch_deg: float | None = None
    camera_yaw_deg: float = 0.0


class NodeSettings(ObstacleSettings, CameraSettings):
    """The parameters that docs/robots.md describes.

    Attributes:
        rig: The settings of each camera in `cameras`, from the parameters `NAME.*`. It is not a parameter itself.
    """

    cameras: tuple[_CameraName, ...] = Field(default=(), max_length=MAX_CAMERA_COUNT)
    rig: dict[str, CameraSettings] = Field(default_factory=dict, exclude=True)
    min_camera_rate_hz: float = Field(default=1.25, gt=0)
    size: str = ""
    odom_topic: str = "odom"
    lidar_topic: str = ""
    base_frame: str = Field(default="base_footprint", min_length=1)
    max_age_ms: float = Field(default=500.0, gt=0)
    clear_after_s: float = Field(default=1.0, ge=0)
    hold_range_m: float = Field(default=1.2, ge=0)
    forget_after_s: float = Field(default=60.0, gt=0)
    stale_after_s: float = Field(default=1.0, gt=0)
    threshold: float | None = Field(default=None, gt=0, le=1)
    map_path: str = ""
    map_frame: str = Field(default="map", min_length=1)
    map_half_life_s: float = Field(default=DEFAULT_HALF_LIFE_S, gt=0)
    map_publish_period_s: float = Field(default=5.0, ge=0.1)
    map_save_period_s: float = Field(default=60.0, ge=0.1)
    metrics_host: str = "127.0.0.1"
    metrics_port: int = Field(default=9108, ge=0, le=65535)

    def get_cameras(self) -> Mapping[str, CameraSettings]:
        """Return the settings of each camera by name."""
        return self.rig or {SINGLE_CAMERA: self}

    def to_parameters(self) -> dict[str, Any]:
        """Return the value of every parameter that applies, by name. None is an unset parameter."""
        parameters = self.model_dump(exclude=set(CameraSettings.model_fields) if self.rig else {"cameras"})
        for camera, settings in self.rig.items():
            parameters |= {format_parameter_name(camera, field): value for field, value in settings}
        return parameters


def format_parameter_name(camera: str, field: str) -> str:
    """Return the name of the parameter that sets `field` of `camera`."""
    return f"{camera}.{field}" if camera else field


def is_builtin_parameter(name: str) -> bool:
    """Return whether rclpy declares the parameter `name` for every node."""
    return name.startswith(_BUILTIN_PARAMETER_PREFIXES)


def parse_settings(parameters: Mapping[str, Any]) -> NodeSettings:
    """Validate the ROS `parameters`.

    Raises:
        BadParameterError: A value is invalid, or a name is unknown. A misspelled name would silently use the default.
    """
    parameters = {name: value for name, value in parameters.items() if not is_builtin_parameter(name)}
    node_parameters = {name: value for name, value in parameters.items() if "." not in name}
    settings = _validate_model(NodeSettings, node_parameters, SINGLE_CAMERA)
    for name in parameters.keys() - node_parameters.keys():
        if (camera := name.partition(".")[0]) not in settings.cameras:
            raise BadParameterError(f"parameter {name}: {camera!r} is not in cameras, {list(settings.cameras)}")
    if settings.cameras:
        settings = settings.model_copy(update={"rig": _parse_rig(settings, parameters)})
    for camera, camera_settings in settings.get_cameras().items():
        _validate_extrinsics(camera, camera_settings)
    if settings.map_path and not settings.odom_topic:
        raise BadParameterError(f"parameter odom_topic: required with map_path {settings.map_path!r}")
    return settings


def _parse_rig(settings: NodeSettings, parameters: Mapping[str, Any]) -> dict[str, CameraSettings]:
    for name in (CameraSettings.model_fields.keys() - _INHERITED_PARAMETERS) & parameters.keys():
        raise BadParameterError(
            f"parameter {name}: with cameras, set it for each camera, as in {settings.cameras[0]}.{name}"
        )
    if settings.min_camera_rate_hz * settings.stale_after_s <= 1:
        raise BadParameterError(
            f"parameter min_camera_rate_hz: at {settings.min_camera_rate_hz:g} Hz a working camera would exceed "
            f"stale_after_s, {settings.stale_after_s:g}; raise either one"
        )
    rig: dict[str, CameraSettings] = {}
    for camera in settings.cameras:
        prefix = f"{camera}."
        fields = {name.removeprefix(prefix): value for name, value in parameters.items() if name.startswith(prefix)}
        parsed = _validate_model(CameraSettings, settings.model_dump(include=_INHERITED_PARAMETERS) | fields, camera)
        if camera in rig:
            raise BadParameterError(f"parameter cameras: {camera!r} is listed twice")
        if "image_topic" not in fields:
            raise BadParameterError(f"parameter {camera}.image_topic: required for each name in cameras")
        if any(other.image_topic == parsed.image_topic for other in rig.values()):
            raise BadParameterError(f"parameter {camera}.image_topic: another camera has {parsed.image_topic!r}")
        rig[camera] = parsed
    return rig


def _validate_model[ModelT: BaseModel](model: type[ModelT], fields: Mapping[str, Any], camera: str) -> ModelT:
    def format_path(path: str) -> str:
        return f"parameter {format_parameter_name(camera, path.partition('.')[0])}"

    valid_names = [name for name, field in model.model_fields.items() if not field.exclude]
    for name in fields.keys() - valid_names:
        raise BadParameterError(f"{format_path(name)}: unknown name; the valid names are {', '.join(valid_names)}")
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise BadParameterError(format_validation_error(error, format_path)) from None


def _validate_extrinsics(camera: str, settings: CameraSettings) -> None:
    angles = settings.camera_roll_deg, settings.camera_pitch_deg, settings.camera_yaw_deg
    if settings.camera_position_m is None and any(angles):
        raise BadParameterError(
            f"parameter {format_parameter_name(camera, 'camera_position_m')}: required with camera roll, pitch and "
            f"yaw {angles}; omit the angles to use TF"
        )
    if settings.camera_position_m is not None and settings.camera_pitch_deg is None and not settings.depth_topic:
        raise BadParameterError(
            f"parameter {format_parameter_name(camera, 'camera_pitch_deg')}: required with camera_position_m and no "
            "depth_topic; 0.0 is a level camera"
        )
