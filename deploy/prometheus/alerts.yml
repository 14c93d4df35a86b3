groups:
  - name: clearpane
    rules:
      - record: instance:clearpane_answers:rate2m
        expr: sum by (job, instance) (rate(clearpane_request_duration_seconds_count[2m]))

      # Each error code's fraction of all completed requests and stream frames, successful or failed.
      - record: instance_code:clearpane_errors:ratio_rate2m
        expr: |
          sum by (job, instance, code) (rate(clearpane_errors_total[2m]))
          / on (job, instance) group_left ()
          (instance:clearpane_answers:rate2m + sum by (job, instance) (rate(clearpane_errors_total[2m])) > 0)

      - alert: ClearpaneDown
        expr: up{job="clearpane"} == 0 or absent(up{job="clearpane"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The server cannot be scraped. Check that it runs, and that Prometheus has its API key.

      - alert: ClearpaneNoFrames
        expr: instance:clearpane_answers:rate2m == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: No request or stream frame has succeeded for five minutes. Check the camera and its client.

      - alert: ClearpaneSlow
        expr: |
          histogram_quantile(0.95, sum by (job, instance, le) (rate(clearpane_request_duration_seconds_bucket[2m])))
          > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The p95 latency is over 250 ms. The dashboard shows which stage is slow.

      - alert: ClearpaneErrors
        expr: |
          sum by (job, instance) (instance_code:clearpane_errors:ratio_rate2m{code=~"internal|inference_failed|bad_model|not_ready"})
          > 0.01
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail with a server error. Check the server log.

      - alert: ClearpaneShedding
        expr: sum by (job, instance) (instance_code:clearpane_errors:ratio_rate2m{code=~"overloaded|deadline"}) > 0.01
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests are shed (queue full or deadline exceeded). Add a server, or lower the request rate.

      - alert: ClearpaneBadFrames
        expr: |
          sum by (job, instance) (instance_code:clearpane_errors:ratio_rate2m{code=~"bad_image|blind_frame|bad_depth|bad_camera"})
          > 0.1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of frames fail validation. A camera may be occluded, underexposed or misconfigured.

      - alert: ClearpaneModelUnhealthy
        expr: clearpane_model_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The last 10 inferences of {{ $labels.model }} failed. Check the server log, and roll back or restart.

      - alert: ClearpaneReloadFailed
        expr: clearpane_model_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A model reload failed, and the old model is still served. Fix the model directory before a restart.

      # --device cuda never falls back: it exits, which fires ClearpaneDown. This alert is for --device auto.
      - alert: ClearpaneOnCpu
        expr: |
          max by (job, instance) (clearpane_model_info{device="cpu"})
          and on (job, instance)
          (up{expected_device="cuda"} or max_over_time(clearpane_model_info{device="cuda"}[1d]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A model runs on the CPU where CUDA was expected. The startup log gives the cause.

  # The ROS nodes. A series has the label `camera` if its node has the parameter `cameras`.
  - name: clearpane-ros
    rules:
      - record: camera:clearpane_ros_unusable_ratio:mean1m
        expr: rate(clearpane_ros_unusable_ratio_sum[1m]) / (rate(clearpane_ros_unusable_ratio_count[1m]) > 0)

      - alert: ClearpaneRobotDown
        expr: up{job="clearpane-ros"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The node on {{ $labels.instance }} cannot be scraped. Check the robot, its network and metrics_host.

      - alert: ClearpaneCameraBlind
        expr: camera:clearpane_ros_unusable_ratio:mean1m > 0.6
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Over 60% of the view of {{ $labels.instance }} {{ $labels.camera }} is unusable. Check the lens and the lights.

      # A blind frame is counted, so one cause fires one alert.
      - alert: ClearpaneCameraStale
        expr: rate(clearpane_ros_unusable_ratio_count[1m]) < 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.camera }} gives under one scan in 2 s. clearpane_ros_faults_total has the cause."

      - alert: ClearpaneRobotComponentFailed
        expr: clearpane_ros_component_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} of {{ $labels.instance }} does not work. The node's log has the cause.

  - name: clearpane-ros-drift
    interval: 1m # the minimum sample counts below are in minutes
    rules:
      - record: camera_statistic:clearpane_ros_frames:mean5m
        expr: rate(clearpane_ros_brightness_sum[5m]) / (rate(clearpane_ros_brightness_count[5m]) > 0)
        labels: {statistic: brightness}
      - record: camera_statistic:clearpane_ros_frames:mean5m
        expr: rate(clearpane_ros_sharpness_sum[5m]) / (rate(clearpane_ros_sharpness_count[5m]) > 0)
        labels: {statistic: sharpness}
      - record: camera_statistic:clearpane_ros_frames:mean5m
        expr: rate(clearpane_ros_glass_ratio_sum[5m]) / (rate(clearpane_ros_glass_ratio_count[5m]) > 0)
        labels: {statistic: glass_ratio}
      - record: camera_statistic:clearpane_ros_frames:mean5m
        expr: rate(clearpane_ros_confidence_sum[5m]) / (rate(clearpane_ros_confidence_count[5m]) > 0)
        labels: {statistic: confidence}

      # The last hour against the same camera's previous day, given 30 minutes of the one and 4 hours of the other.
      - record: camera_statistic:clearpane_ros_frames:drift_ratio
        expr: |
          avg_over_time(camera_statistic:clearpane_ros_frames:mean5m[1h])
          / (avg_over_time(camera_statistic:clearpane_ros_frames:mean5m[1d] offset 1h) > 0.01)
          and count_over_time(camera_statistic:clearpane_ros_frames:mean5m[1h]) >= 30
          and count_over_time(camera_statistic:clearpane_ros_frames:mean5m[1d] offset 1h) >= 240

      - alert: ClearpaneCameraDrift
        expr: |
          camera_statistic:clearpane_ros_frames:drift_ratio{statistic="sharpness"} < 0.7
          or camera_statistic:clearpane_ros_frames:drift_ratio{statistic="confidence"} < 0.85
          or abs(log2(camera_statistic:clearpane_ros_frames:drift_ratio{statistic="brightness"})) > 1
          or abs(log2(camera_statistic:clearpane_ros_frames:drift_ratio{statistic="glass_ratio"})) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.statistic }} of {{ $labels.instance }} {{ $labels.camera }} differs from its previous day. Check the lens, the lights and the mount.
