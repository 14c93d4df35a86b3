"""`clearpane ros`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from clearpane.cli.options import device_option, model_option, refine_option, size_option


@click.command(context_settings={"ignore_unknown_options": True})
@model_option
@device_option
@size_option
@refine_option
@click.option(
    "--server",
    metavar="URL",
    envvar="CLEARPANE_SERVER",
    help="Run inference on this server, where --model is the name of a loaded model. The key is read from "
    "CLEARPANE_API_KEY.  [default: run the model in process]",
)
@click.argument("ros_arguments", nargs=-1, type=click.UNPROCESSED, metavar="[--ros-args ...]")
def ros(
    model: Path | None, device: str, size: str, refine: bool, server: str | None, ros_arguments: tuple[str, ...]
) -> None:
    """Run the ROS 2 node: subscribe to a camera or a rig, and publish masks, a LaserScan and a PointCloud2.

    \b
    clearpane ros --ros-args -p image_topic:=/camera/color/image_raw
    """
    if ros_arguments and ros_arguments[0] != "--ros-args":
        raise click.UsageError(
            f"{ros_arguments[0]} is not an option of this command; put ROS arguments after --ros-args"
        )
    get_source = click.get_current_context().get_parameter_source
    if server and get_source("device") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--device has no effect with --server; pass it to `clearpane serve`")
    # CLEARPANE_MODEL is a local directory, so only the flag names a server's model.
    model_name = str(model) if get_source("model") is ParameterSource.COMMANDLINE else None
    try:
        from clearpane.ros.node import run_node
    except ImportError as error:
        raise click.ClickException(
            f"ROS 2 cannot be imported ({error}): source /opt/ros/DISTRO/setup.bash, and use a venv of the system's "
            "Python made with --system-site-packages"
        ) from None

    def create_segment_function(settings: Any) -> Callable[..., Any]:
        import clearpane

        # The launch file always passes --size, so the parameter has precedence.
        selected_size = settings.size or size
        if server:
            key, timeout_s = os.environ.get("CLEARPANE_API_KEY"), settings.max_age_ms / 1000
            client = clearpane.Client(server, api_key=key, timeout_s=timeout_s, model=model_name, jpeg_quality=95)
            return partial(client.segment, size=selected_size, refine=refine)
        segmenter = clearpane.Segmenter(model, device)
        segmenter.model.spec.select_input_shape(selected_size, 1, 1)  # validates the size
        segmenter.model.warm_up()
        if refine:
            from clearpane.refine import warm_up

            warm_up()
        return partial(segmenter.segment, size=selected_size, refine=refine)

    run_node(create_segment_function, ros_arguments)
