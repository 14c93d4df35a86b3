"""Installs this directory as the ament package clearpane_ros. The launch file finds the other files beside itself."""

from pathlib import Path

from setuptools import setup

SHARED_PATTERNS = ("*.launch.py", "*.yaml", "*.rviz", "*.xml")

setup(
    name="clearpane_ros",
    version="0.1.0",
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/clearpane_ros"]),
        ("share/clearpane_ros", sorted(str(path) for pattern in SHARED_PATTERNS for path in Path().glob(pattern))),
    ],
)
