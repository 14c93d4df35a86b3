"""The ROS 2 node. `node` wires it together; the modules that do not import rclpy or a message type run without ROS."""
