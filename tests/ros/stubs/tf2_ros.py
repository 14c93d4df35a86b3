"""A stub of tf2_ros, which has no PyPI build, with static transforms."""

from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from rclpy.duration import Duration
from rclpy.time import Time

# An optical frame 0.8 m up, looking forward and 10° down.
TRANSFORM = Transform(
    translation=Vector3(z=0.8), rotation=Quaternion(x=-0.5416752, y=0.5416752, z=-0.4545195, w=0.4545195)
)
# The odometry frame is 10 m along the map's x axis, and rotated by 90°.
LOCALIZATION = Transform(translation=Vector3(x=10.0), rotation=Quaternion(z=0.7071068, w=0.7071068))
LIDAR = Transform(translation=Vector3(x=0.2, z=0.2))
TRANSFORMS = {
    ("base_footprint", "camera_optical"): TRANSFORM,
    ("map", "odom"): LOCALIZATION,
    ("base_footprint", "laser"): LIDAR,
}


class TransformException(Exception):
    pass


class Buffer:
    def lookup_transform(self, target_frame, source_frame, time, timeout):
        assert isinstance(time, Time)
        assert isinstance(timeout, Duration)
        if (target_frame, source_frame) not in TRANSFORMS:
            raise TransformException(f'"{source_frame}" does not exist')
        return TransformStamped(transform=TRANSFORMS[target_frame, source_frame])


class TransformListener:
    def __init__(self, buffer, node):
        self.buffer = buffer
