# promtool test rules alerts.test.yml
# Each case has a server "bad", for which the alert must fire, and servers just under the threshold, for which it must not.
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: ClearpaneDown fires for an outage and not for a restart
    interval: 30s
    input_series:
      - {series: 'up{job="clearpane", instance="bad"}', values: 1 0x10}
      - {series: 'up{job="clearpane", instance="restarted"}', values: 1 1 1 0 1x10}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 90s
        exp_samples: [{labels: '{alertname="ClearpaneDown", instance="bad"}', value: 1}]

  - name: ClearpaneDown fires when the job has no target
    interval: 30s
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: [{labels: '{alertname="ClearpaneDown"}', value: 1}]}

  - name: ClearpaneNoFrames fires when every route is idle
    interval: 30s
    input_series:
      - &up {series: 'up{job="clearpane", instance="bad"}', values: 1x30}
      - {series: 'clearpane_request_duration_seconds_count{instance="bad", route="/stream"}', values: 0 300x30}
      - {series: 'clearpane_request_duration_seconds_count{instance="busy", route="/segment"}', values: 0x30}
      - {series: 'clearpane_request_duration_seconds_count{instance="busy", route="/stream"}', values: 0+300x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="ClearpaneNoFrames", instance="bad"}', value: 1}]}

  - name: ClearpaneSlow fires when p95 latency exceeds 250 ms
    interval: 30s
    input_series:
      - *up
      - {series: 'clearpane_request_duration_seconds_bucket{instance="bad", le="0.25"}', values: 0+94x30}
      - {series: 'clearpane_request_duration_seconds_bucket{instance="bad", le="0.5"}', values: 0+100x30}
      - {series: 'clearpane_request_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x30}
      - {series: 'clearpane_request_duration_seconds_bucket{instance="fast", le="0.25"}', values: 0+96x30}
      - {series: 'clearpane_request_duration_seconds_bucket{instance="fast", le="0.5"}', values: 0+100x30}
      - {series: 'clearpane_request_duration_seconds_bucket{instance="fast", le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="ClearpaneSlow", instance="bad"}', value: 1}]}

  - name: each error category fires its own alert
    interval: 30s
    input_series:
      - *up
      - {series: 'clearpane_request_duration_seconds_count{instance="bad"}', values: 0+1000x30}
      - {series: 'clearpane_errors_total{instance="bad", code="inference_failed"}', values: 0+7x30}
      - {series: 'clearpane_errors_total{instance="bad", code="internal"}', values: 0+7x30}
      - {series: 'clearpane_request_duration_seconds_count{instance="overloaded"}', values: 0+1000x30}
      - {series: 'clearpane_errors_total{instance="overloaded", code="overloaded"}', values: 0+20x30}
      - {series: 'clearpane_request_duration_seconds_count{instance="dark"}', values: 0+1000x30}
      - {series: 'clearpane_errors_total{instance="dark", code="blind_frame"}', values: 0+200x30}
      - {series: 'clearpane_request_duration_seconds_count{instance="healthy"}', values: 0+1000x30}
      - {series: 'clearpane_errors_total{instance="healthy", code="internal"}', values: 0+5x30}
      - {series: 'clearpane_errors_total{instance="healthy", code="deadline"}', values: 0+5x30}
      - {series: 'clearpane_errors_total{instance="healthy", code="bad_image"}', values: 0+50x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ClearpaneErrors", instance="bad"}', value: 1}
          - {labels: '{alertname="ClearpaneShedding", instance="overloaded"}', value: 1}
          - {labels: '{alertname="ClearpaneBadFrames", instance="dark"}', value: 1}

  - name: ClearpaneModelUnhealthy fires for one unhealthy model of two, and not after a recovery
    interval: 30s
    input_series:
      - *up
      - {series: 'clearpane_model_healthy{instance="bad", model="default"}', values: 1x10}
      - {series: 'clearpane_model_healthy{instance="bad", model="site"}', values: 1 0x10}
      - {series: 'clearpane_model_healthy{instance="recovered", model="site"}', values: 1 1 0 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 2m, exp_samples: [{labels: '{alertname="ClearpaneModelUnhealthy", instance="bad"}', value: 1}]}

  - name: ClearpaneReloadFailed fires until a reload succeeds
    interval: 30s
    input_series:
      - *up
      - {series: 'clearpane_model_last_reload_successful{instance="bad"}', values: 1 0x19 1x5}
      - {series: 'clearpane_model_last_reload_successful{instance="retried"}', values: 1 0 1x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="ClearpaneReloadFailed", instance="bad"}', value: 1}]}
      - {expr: *firing, eval_time: 11m, exp_samples: []}

  - name: ClearpaneOnCpu fires when expected_device or an earlier sample is cuda
    interval: 30s
    input_series:
      - {series: 'up{job="clearpane", instance="bad", expected_device="cuda"}', values: 1x30}
      - {series: 'clearpane_model_info{job="clearpane", instance="bad", device="cpu"}', values: 1x30}
      - {series: 'clearpane_model_info{job="clearpane", instance="fallback", device="cuda"}', values: 1 1 stale}
      - {series: 'clearpane_model_info{job="clearpane", instance="fallback", device="cpu"}', values: _ _ 1x30}
      - {series: 'up{job="clearpane", instance="gpu", expected_device="cuda"}', values: 1x30}
      - {series: 'clearpane_model_info{job="clearpane", instance="gpu", device="cuda"}', values: 1x30}
      - {series: 'clearpane_model_info{job="clearpane", instance="laptop", device="cpu"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ClearpaneOnCpu", instance="bad"}', value: 1}
          - {labels: '{alertname="ClearpaneOnCpu", instance="fallback"}', value: 1}

  - name: ClearpaneRobotDown and ClearpaneRobotComponentFailed fire for an outage and not for a restart
    interval: 30s
    input_series:
      - *up
      - {series: 'up{job="clearpane-ros", instance="offline"}', values: 1 0x20}
      - {series: 'up{job="clearpane-ros", instance="restarted"}', values: 1x9 0 0 1x10}
      - {series: 'clearpane_ros_component_healthy{instance="read-only", component="map"}', values: 0x20}
      - {series: 'clearpane_ros_component_healthy{instance="restarted", component="map"}', values: 1x9 0x3 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 330s
        exp_samples:
          - {labels: '{alertname="ClearpaneRobotDown", instance="offline"}', value: 1}
          - {labels: '{alertname="ClearpaneRobotComponentFailed", instance="read-only"}', value: 1}

  - name: ClearpaneCameraBlind and ClearpaneCameraStale each fire for the affected camera alone
    interval: 15s
    input_series:
      - *up
      - {series: 'clearpane_ros_unusable_ratio_sum{instance="r", camera="covered"}', values: 0+150x20}
      - {series: 'clearpane_ros_unusable_ratio_count{instance="r", camera="covered"}', values: 0+150x20}
      - {series: 'clearpane_ros_unusable_ratio_sum{instance="r", camera="wall"}', values: 0+85x20}
      - {series: 'clearpane_ros_unusable_ratio_count{instance="r", camera="wall"}', values: 0+150x20}
      - {series: 'clearpane_ros_unusable_ratio_sum{instance="r", camera="glare"}', values: 0x10 150x10}
      - {series: 'clearpane_ros_unusable_ratio_count{instance="r", camera="glare"}', values: 0+150x20}
      - {series: 'clearpane_ros_unusable_ratio_sum{instance="r", camera="side"}', values: 0x20}
      - {series: 'clearpane_ros_unusable_ratio_count{instance="r", camera="side"}', values: 0+15x20}
      - {series: 'clearpane_ros_unusable_ratio_sum{instance="r", camera="unplugged"}', values: 0x20}
      - {series: 'clearpane_ros_unusable_ratio_count{instance="r", camera="unplugged"}', values: 0 150 300x18}
      - {series: 'clearpane_ros_unusable_ratio_sum{instance="r", camera="absent"}', values: 0x20}
      - {series: 'clearpane_ros_unusable_ratio_count{instance="r", camera="absent"}', values: 0x20}
      - {series: 'clearpane_ros_unusable_ratio_count{instance="single-camera"}', values: 0x20}
    promql_expr_test:
      - expr: &firing_cameras count by (alertname, camera, statistic) (ALERTS{alertstate="firing", instance=~"r|single-camera"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="ClearpaneCameraBlind", camera="covered"}', value: 1}
          - {labels: '{alertname="ClearpaneCameraStale", camera="unplugged"}', value: 1}
          - {labels: '{alertname="ClearpaneCameraStale", camera="absent"}', value: 1}
          - {labels: '{alertname="ClearpaneCameraStale"}', value: 1}

  - name: ClearpaneCameraDrift fires for a lasting change from a camera's own baseline
    interval: 1m
    input_series:
      - {series: 'clearpane_ros_sharpness_sum{instance="r", camera="dirty"}', values: 0+50x359 18000+30x90}
      - {series: 'clearpane_ros_sharpness_count{instance="r", camera="dirty"}', values: 0+100x450}
      - {series: 'clearpane_ros_sharpness_sum{instance="r", camera="clean"}', values: 0+50x359 18000+38x90}
      - {series: 'clearpane_ros_sharpness_count{instance="r", camera="clean"}', values: 0+100x450}
      - {series: 'clearpane_ros_sharpness_sum{instance="r", camera="soft"}', values: 0+20x359 7200+20x90}
      - {series: 'clearpane_ros_sharpness_count{instance="r", camera="soft"}', values: 0+100x450}
      - {series: 'clearpane_ros_brightness_sum{instance="r", camera="dark"}', values: 0+50x359 18000+20x90}
      - {series: 'clearpane_ros_brightness_count{instance="r", camera="dark"}', values: 0+100x450}
      - {series: 'clearpane_ros_brightness_sum{instance="r", camera="glare"}', values: 0+30x359 10800+80x90}
      - {series: 'clearpane_ros_brightness_count{instance="r", camera="glare"}', values: 0+100x450}
      - {series: 'clearpane_ros_brightness_sum{instance="r", camera="clean"}', values: 0+50x359 18000+28x90}
      - {series: 'clearpane_ros_brightness_count{instance="r", camera="clean"}', values: 0+100x450}
      - {series: 'clearpane_ros_confidence_sum{instance="r", camera="dirty"}', values: 0+90x359 32400+70x90}
      - {series: 'clearpane_ros_confidence_count{instance="r", camera="dirty"}', values: 0+100x450}
      - {series: 'clearpane_ros_confidence_sum{instance="r", camera="clean"}', values: 0+90x359 32400+80x90}
      - {series: 'clearpane_ros_confidence_count{instance="r", camera="clean"}', values: 0+100x450}
      - {series: 'clearpane_ros_glass_ratio_sum{instance="r", camera="tilted"}', values: 0+20x359 7200+0x90}
      - {series: 'clearpane_ros_glass_ratio_count{instance="r", camera="tilted"}', values: 0+100x450}
      - {series: 'clearpane_ros_glass_ratio_sum{instance="r", camera="clean"}', values: 0+20x359 7200+60x90}
      - {series: 'clearpane_ros_glass_ratio_count{instance="r", camera="clean"}', values: 0+100x450}
      - {series: 'clearpane_ros_glass_ratio_sum{instance="r", camera="warehouse"}', values: 0+0x359 0+20x90}
      - {series: 'clearpane_ros_glass_ratio_count{instance="r", camera="warehouse"}', values: 0+100x450}
      - {series: 'clearpane_ros_sharpness_sum{instance="r", camera="new"}', values: _x300 0+50x59 3000+10x90}
      - {series: 'clearpane_ros_sharpness_count{instance="r", camera="new"}', values: _x300 0+100x150}
    promql_expr_test:
      - {expr: *firing_cameras, eval_time: 6h, exp_samples: []}
      - expr: *firing_cameras
        eval_time: 7h30m
        exp_samples:
          - {labels: '{alertname="ClearpaneCameraDrift", camera="dirty", statistic="sharpness"}', value: 1}
          - {labels: '{alertname="ClearpaneCameraDrift", camera="dirty", statistic="confidence"}', value: 1}
          - {labels: '{alertname="ClearpaneCameraDrift", camera="dark", statistic="brightness"}', value: 1}
          - {labels: '{alertname="ClearpaneCameraDrift", camera="glare", statistic="brightness"}', value: 1}
          - {labels: '{alertname="ClearpaneCameraDrift", camera="tilted", statistic="glass_ratio"}', value: 1}
