"""Starts the clearpane node, and respawns it if it exits.

ros2 launch clearpane_ros clearpane.launch.py executable:=$HOME/clearpane-venv/bin/clearpane
"""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration

DIRECTORY = Path(__file__).resolve().parent
ARGUMENTS = {
    "executable": ("clearpane", "The clearpane command, if it is not on PATH."),
    "params_file": (str(DIRECTORY / "clearpane.yaml"), "The node's parameters."),
    "server": ("", "A clearpane server's URL. Empty runs the model in the node."),
    "device": ("auto", "auto, cpu or cuda."),
    "size": ("default", "One of the model's input sizes. The parameter `size` overrides it."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "rviz": ("false", "Also start RViz, with clearpane.rviz."),
}


def generate_launch_description() -> LaunchDescription:
    time_arguments = ["--ros-args", "-p", ["use_sim_time:=", LaunchConfiguration("use_sim_time")]]
    command = [
        LaunchConfiguration("executable"),
        "ros",
        *([f"--{name}=", LaunchConfiguration(name)] for name in ("server", "device", "size")),
        *("--ros-args", "--params-file", LaunchConfiguration("params_file")),
        *time_arguments,
    ]
    node = ExecuteProcess(cmd=command, name="clearpane", output="screen", respawn=True, respawn_delay=2.0)
    rviz = ExecuteProcess(
        cmd=["rviz2", "-d", str(DIRECTORY / "clearpane.rviz"), *time_arguments],
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    launch_arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*launch_arguments, node, rviz])
