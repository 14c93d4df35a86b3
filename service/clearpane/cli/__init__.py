"""The `clearpane` command. Each subcommand is a module here that imports slow dependencies only when it runs."""

from importlib import import_module

import click

from clearpane.cli.options import ErrorHandlingGroup


class _LazyCommandGroup(ErrorHandlingGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["serve", "segment", "replay", "select", "evaluate", "tune", "prepare", "benchmark", "ros"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)


@click.group(cls=_LazyCommandGroup)
@click.version_option(package_name="clearpane")
def main() -> None:
    """Find glass and mirrors in camera images."""
