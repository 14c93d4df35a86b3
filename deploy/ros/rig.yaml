# A rig of four cameras on a CPU. docs/rig.md explains it, and docs/robots.md lists every parameter.
/**:
  ros__parameters:
    cameras: [front, left, rear, right]
    # The cameras share one model. On a GPU, use default.
    size: small
    # Each camera gets this rate, and the one that faces the direction of travel gets the rest.
    min_camera_rate_hz: 1.25
    odom_topic: odom
    base_frame: base_footprint
    robot_height_m: 1.5
    # map_path: ~/maps/glass_map.yaml

    # The extrinsics come from TF, unless a camera has camera_position_m, camera_pitch_deg and camera_yaw_deg.
    front:
      image_topic: front/image_raw
      # depth_topic: front/aligned_depth_to_color/image_raw
    left:
      image_topic: left/image_raw
    rear:
      image_topic: rear/image_raw
    right:
      image_topic: right/image_raw
