"""`clearpane replay`."""

from pathlib import Path
from typing import Any

import click

from clearpane.cli.options import (
    device_option,
    model_option,
    output_directory_option,
    overwrite_files_option,
    print_line,
    refine_option,
    reject_options,
    size_option,
    threshold_option,
)
from clearpane.options import InferenceOptions


@click.command()
@click.argument("bag_path", metavar="BAG", type=click.Path(path_type=Path))
@output_directory_option
@click.option("--camera", "image_topics", multiple=True, metavar="TOPIC", help="An image topic.  [default: all]")
@click.option("--depth-topic", "depth_topics", multiple=True, metavar="TOPIC", help="Depth aligned to a camera.")
@click.option("--depth/--no-depth", "use_depth", default=True, help="Use the bag's depth.  [default: depth]")
@click.option("--depth-scale", type=click.FloatRange(1e-6, 0.01), help="Meters per 16-bit unit.  [default: 0.001]")
@click.option("--max-depth-skew-ms", type=click.FloatRange(0, 400), help="Between color and depth.  [default: 20]")
@click.option("--odom-topic", "odometry_topic", metavar="TOPIC", help="Take poses from this topic instead of TF.")
@click.option("--base-frame", metavar="FRAME", help="On the floor.  [default: base_footprint, else base_link]")
@click.option("--map-frame", metavar="FRAME", help="The glass map's frame.  [default: map, else the odometry frame]")
@click.option("--camera-position-m", type=float, nargs=3, metavar="X Y Z", help="The extrinsics, instead of TF.")
@click.option("--camera-angles-deg", type=float, nargs=3, metavar="ROLL PITCH YAW", help="Pitch is positive down.")
@click.option("--robot-height-m", type=float, default=1.5, show_default=True, help="Glass above it blocks nothing.")
@click.option(
    "--map",
    "map_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The YAML file of a glass map to continue.",
)
@click.option("--video/--no-video", "with_video", default=True, help="Write overlay.mp4.  [default: video]")
@refine_option
@threshold_option
@size_option
@model_option
@device_option
@overwrite_files_option
def replay(
    bag_path: Path,
    output_path: Path,
    robot_height_m: float,
    map_path: Path | None,
    with_video: bool,
    refine: bool,
    threshold: float | None,
    size: str,
    model: Path | None,
    device: str,
    overwrite: bool,
    **setting_values: Any,
) -> None:
    """Run the obstacle pipeline over a rosbag2 recording (MCAP or SQLite). No ROS installation is needed.

    Writes OUT/frames.jsonl, OUT/glass_map.yaml with its .pgm and .npz, and OUT/overlay.mp4.
    """
    if setting_values["camera_position_m"] is None:
        reject_options("camera_angles_deg", reason="without --camera-position-m")
    elif setting_values["camera_angles_deg"] is None:
        raise click.UsageError("--camera-position-m requires --camera-angles-deg; 0 0 0 is level and facing forward")
    if not setting_values["use_depth"]:
        reject_options("depth_topics", "depth_scale", "max_depth_skew_ms", reason="with --no-depth")

    import cv2
    from pydantic import ValidationError

    from clearpane.io.output_directory import OutputDirectory
    from clearpane.io.rosbag import BagReader
    from clearpane.obstacles.glass_map_files import list_map_files, load_glass_map
    from clearpane.replay.run import FRAMES_NAME, MAP_NAME, VIDEO_NAME, inspect_bag, replay_bag
    from clearpane.replay.settings import ReplaySettings
    from clearpane.results.obstacles import ObstacleSettings
    from clearpane.results.validation_errors import format_validation_error
    from clearpane.scheduling.concurrent_inference import create_segment_function
    from clearpane.segmenter import Segmenter

    try:
        obstacle_settings = ObstacleSettings(robot_height_m=robot_height_m)
    except ValidationError as error:
        raise click.UsageError(format_validation_error(error, lambda _: "--robot-height-m")) from None
    given_values = {name: value for name, value in setting_values.items() if value is not None}
    settings, options = (
        ReplaySettings(**given_values, obstacles=obstacle_settings),
        InferenceOptions(refine, threshold, size),
    )
    output_directory = OutputDirectory(output_path, overwrite=overwrite)
    map_names, other_names = [path.name for path in list_map_files(Path(MAP_NAME))], [VIDEO_NAME] * with_video
    output_directory.check_replaceable([FRAMES_NAME, *map_names, *other_names])
    bag, initial_map = BagReader(bag_path), None if map_path is None else load_glass_map(map_path)
    layout = inspect_bag(bag, settings)
    for image, _, depth in layout.cameras:
        print_line(
            f"Camera {image.name}: {image.message_count} frames, {f'depth {depth.name}' if depth else 'no depth'}"
        )
    if layout.map_frame:
        print_line(f"Poses from {layout.odometry_topic or 'TF'}; the glass map is in the frame {layout.map_frame}")
    for warning in (*bag.damage, *layout.warnings):
        print_line(f"Warning: {warning}", err=True)

    segmenter = Segmenter(model, device)
    segmenter.model.spec.select_input_shape(options.size, 1, 1)  # reports an unknown size once, not once per frame
    cv2.setNumThreads(0)  # the worker threads already use every core
    segment_pixels = create_segment_function(segmenter, options)
    summary = replay_bag(
        bag, layout, settings, segment_pixels, output_directory, initial_map=initial_map, with_video=with_video
    )
    for code, count in summary.error_counts.items():
        print_line(f"Warning: {count} frames failed with {code}, first: {summary.first_errors[code]}", err=True)
    for warning, count in summary.warning_counts.items():
        print_line(f"Warning: {count} frames {warning}", err=True)
    if summary.error_counts.total() == summary.frame_count:
        raise click.ClickException(f"all {summary.frame_count} frames failed, as listed above")
    names = ", ".join([FRAMES_NAME, *[MAP_NAME] * bool(layout.map_frame), *other_names])
    print_line(f"Replayed {summary.frame_count} frames to {output_path}: {names}")
