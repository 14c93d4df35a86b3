global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: clearpane # the alerts and the dashboard select by this name
    authorization:
      credentials_file: /etc/clearpane-api-key # must exist; a server with no API key ignores its content
    static_configs:
      - targets: ["clearpane:8000"]
        # For servers that have a GPU and run with --device auto:
        # labels: {expected_device: cuda}

  - job_name: clearpane-ros # the ROS nodes, each with metrics_host set to an address that Prometheus can reach
    static_configs:
      - targets: [] # ["robot-1:9108", "robot-2:9108"]
