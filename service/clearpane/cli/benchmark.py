"""`clearpane benchmark`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from clearpane.cli.options import device_option, model_option, print_line

if TYPE_CHECKING:
    from clearpane.runtime.diagnostics import BenchmarkReport

_MAX_LISTED_OPERATORS = 8


@click.command()
@model_option
@device_option
@click.option("--threads", type=click.IntRange(1), envvar="CLEARPANE_THREADS", help="[default: the available CPUs]")
@click.option("--runs", "run_count", type=click.IntRange(1), default=20, show_default=True, help="For each size.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def benchmark(model: Path | None, device: str, threads: int | None, run_count: int, as_json: bool) -> None:
    """Print the device, backend, operator placement, parity and inference latency.

    The exit status is 1 if the outputs do not match the model's reference outputs.
    """
    from clearpane.runtime.diagnostics import benchmark_model
    from clearpane.runtime.model import Model

    loaded_model = Model(model, device, threads, check_parity=False)
    report = benchmark_model(loaded_model, run_count)
    if as_json:
        click.echo(report.model_dump_json())
    else:
        for label, value in _list_rows(report):
            print_line(f"{label:<11}{value}")
    if not all(result.passed for result in report.parity):
        loaded_model.check_parity()  # raises the error that a server would
        raise click.ClickException("the parity check failed, and then passed: the device's outputs are not repeatable")


def _list_rows(report: "BenchmarkReport") -> list[tuple[str, str]]:
    rows = [
        ("model", report.model),
        ("device", f"{report.device} ({report.hardware})"),
        ("backend", f"{report.backend}, {report.precision}{f', threads: {report.threads}' if report.threads else ''}"),
    ]
    for provider, counts in report.placement.items():
        operators = [f"{count} {operator}" for operator, count in counts.items()]
        if len(operators) > _MAX_LISTED_OPERATORS:
            operators[_MAX_LISTED_OPERATORS:] = ["..."]
        rows.append(("placement", f"{sum(counts.values())} nodes on {provider}: {', '.join(operators)}"))
    for parity in report.parity:
        error = "invalid output" if parity.error is None else f"mean error {parity.error:.4f}"
        verdict = "pass" if parity.passed else "FAIL"
        rows.append(("parity", f"{parity.output}: {error}, limit {parity.limit:.4f}, {verdict}"))
    for latency in report.latency:
        times = f"p50 {latency.p50_ms:.1f} ms, max {latency.max_ms:.1f} ms in {latency.run_count} runs"
        rows.append(("latency", f"size {latency.size} ({latency.shape[0]}×{latency.shape[1]}): {times}"))
    return rows
