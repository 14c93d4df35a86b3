"""Options and click classes that the commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from click.exceptions import NoArgsIsHelpError

from clearpane.io.terminal import escape_control_characters
from clearpane.options import DEVICES
from clearpane.results.errors import ClearpaneError

model_option = click.option(
    "--model",
    type=click.Path(path_type=Path),
    metavar="DIRECTORY_OR_NAME",
    envvar="CLEARPANE_MODEL",
    help="A model directory, or the built-in `default` or `large`.  [default: default]",
)
device_option = click.option(
    "--device", type=click.Choice(DEVICES), default="auto", envvar="CLEARPANE_DEVICE", show_default=True
)
output_directory_option = click.option(
    "-o",
    "--out",
    "output_path",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output directory.",
)
size_option = click.option("--size", default="default", show_default=True, help="One of the model's input sizes.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing model in the output directory.")
overwrite_files_option = click.option(
    "--overwrite", is_flag=True, help="Also replace files that clearpane did not write, or that were edited since."
)
refine_option = click.option("--refine", is_flag=True, help="Apply WCF refinement.")
threshold_option = click.option(
    "--threshold",
    type=click.FloatRange(0, 1, min_open=True),
    help="The minimum foreground probability.  [default: the model's]",
)


def frame_input_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the parameters `inputs`, `stride` and `image_topics` of a command that reads images, videos and bags."""
    for add_parameter in (
        click.option(
            "--camera", "image_topics", multiple=True, metavar="TOPIC", help="A bag's image topic.  [default: all]"
        ),
        click.option(
            "--stride", type=click.IntRange(1), default=1, show_default=True, help="Score every Nth recorded frame."
        ),
        click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path)),
    ):
        command = add_parameter(command)
    return command


def print_line(message: object, *, err: bool = False) -> None:
    """Print `message` as one line, with control characters escaped, to stdout or, with `err`, to stderr."""
    click.echo(escape_control_characters(message), err=err)


def reject_options(*names: str, reason: str) -> None:
    """Reject options of the current command that do not apply. Defaults and environment variables pass.

    Args:
        names: Parameter names, as in the command's signature.
        reason: Completes the message "--flag has no effect ...".

    Raises:
        click.UsageError: One of the options is on the command line.
    """
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[-1]} has no effect {reason}")


class ErrorHandlingGroup(click.Group):
    """A command group that rejects conflicting repeats of an option, and prints user errors with no traceback."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _reject_repeated_options(command, arguments, click.Context(command, ctx, name))
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ClearpaneError, OSError) as error:
            raise click.ClickException(escape_control_characters(error)) from error
        except NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise click.UsageError(escape_control_characters(error.format_message()), error.ctx) from error
        except click.ClickException as error:
            raise click.ClickException(escape_control_characters(error)) from error


def _reject_repeated_options(command: click.Command, arguments: list[str], context: click.Context) -> None:
    """click keeps only the last value of a repeated option, so parse `arguments` again with repeatable options."""
    options = [option for option in command.params if isinstance(option, click.Option)]
    recorders: list[click.Parameter] = []
    for index, option in enumerate(options):
        if option.is_flag or option.count:
            recorders.append(click.Option([*option.opts, f"values{index}"], count=True))
        else:
            recorders.append(click.Option([*option.opts, f"values{index}"], multiple=True, nargs=option.nargs))
        if option.secondary_opts:
            recorders.append(click.Option([*option.secondary_opts, f"negated{index}"], count=True))
    parser = click.Command(command.name, params=recorders, add_help_option=False)
    parsed = parser.make_context(command.name, [*arguments], resilient_parsing=True, ignore_unknown_options=True).params
    for index, option in enumerate(options):
        values = parsed.get(f"values{index}")
        if values and parsed.get(f"negated{index}"):
            raise click.UsageError(f"{option.opts[-1]} conflicts with {option.secondary_opts[-1]}", context)
        if isinstance(values, tuple) and not option.multiple and len(set(values)) > 1:
            # The values are not quoted, since one may be an API key.
            raise click.UsageError(f"{option.opts[-1]} takes one value, but got {len(set(values))}", context)
