"""Converts a segmentation and a camera to panes, a scan and repaired depth."""

from clearpane.obstacles.detection import find_obstacles, repair_depth
from clearpane.obstacles.memory import GlassMemory, Pose, Track, TrackedFrame, TrackerSettings
from clearpane.obstacles.pipeline import Frame, FrameResult, ObstaclePipeline

__all__ = [
    "Frame",
    "FrameResult",
    "GlassMemory",
    "ObstaclePipeline",
    "Pose",
    "Track",
    "TrackedFrame",
    "TrackerSettings",
    "find_obstacles",
    "repair_depth",
]
