"""`clearpane prepare`."""

from pathlib import Path

import click

from clearpane.cli.options import model_option, overwrite_option


@click.command()
@click.option(
    "-o", "--out", "output_directory", type=click.Path(path_type=Path), required=True, help="The directory to write."
)
@model_option
@overwrite_option
def prepare(output_directory: Path, model: Path | None, overwrite: bool) -> None:
    """Write a model directory that starts quickly and needs no network, on any CPU or GPU."""
    from clearpane import refine
    from clearpane.models import resolve_model_directory
    from clearpane.models.cache import bundle_model
    from clearpane.models.spec import ModelSpec
    from clearpane.runtime.backends.cpu import CpuBackend
    from clearpane.runtime.backends.cuda import CudaBackend
    from clearpane.runtime.reference import store_reference_outputs

    click.echo("Preparing the model for CPUs and GPUs...", err=True)
    directory = resolve_model_directory(model)
    spec = ModelSpec.read(directory)
    variants = {backend.select_compile_options(spec) for backend in (CpuBackend, CudaBackend)}
    bundle_model(directory, output_directory, variants, overwrite=overwrite)
    store_reference_outputs(output_directory, spec)
    refine.warm_up()  # Compiles the kernels into Numba's cache, which a Docker image then keeps.
    click.echo(f"Wrote {output_directory}. Serve it with: clearpane serve --model {output_directory}")
