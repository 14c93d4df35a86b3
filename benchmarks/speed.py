"""Measure every speed target in one run.

    pip install -e '.[train,dev]' -r benchmarks/requirements.txt
    python benchmarks/speed.py [--data DIR] [--only GROUP...]

It prints its tables as Markdown, and exits with 1 if a target is missed. docs/performance.md gives the method.
"""

import argparse
import json
import os
import pkgutil
import signal
import sys
import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY_ROOT))  # the trivial graph and the rendered scenes are in testing/

from benchmarks.timing import hardware  # noqa: E402
from benchmarks.timing.context import BenchmarkContext  # noqa: E402
from benchmarks.timing.report import Section, make_targets_table  # noqa: E402
from clearpane.results.errors import ClearpaneError  # noqa: E402

# Each group's entry point, imported only if the group runs, and the extra packages that it requires.
GROUPS = {
    "latency": ("latency:measure_latency", ["torch"]),
    "accuracy": ("accuracy:measure_accuracy", []),
    "openvino": ("openvino_baseline:measure_inference", ["openvino", "nncf"]),
    "serving": ("throughput:measure_trivial_graph", ["litserve", "bentoml"]),
    "throughput": ("throughput:measure_default_model", ["litserve", "torch"]),
    "footprint": ("footprint:measure_footprint", []),
    "interfaces": ("interfaces:measure_interfaces", []),
}
GPU_GROUPS = ["latency", "accuracy", "interfaces"]
MAX_OTHER_PROCESS_CORES = 0.05


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="images, or a labeled dataset to add IoU; by default synthetic")
    parser.add_argument("--model", type=Path, help="a model directory; by default the built-in model")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help=f"cuda runs {', '.join(GPU_GROUPS)}")
    parser.add_argument("--only", nargs="+", choices=GROUPS, metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--quick", action="store_true", help="few runs: a smoke test, not a measurement")
    parser.add_argument(
        "--json", type=Path, default=REPOSITORY_ROOT / "runs/speed.json", help="by default runs/speed.json"
    )
    parser.add_argument("--chart", type=Path, help="an .svg or .png; by default docs/speed.svg, after a full run")
    options = parser.parse_args()
    if options.device == "cuda":
        options.only = options.only or GPU_GROUPS
        if cpu_groups := sorted(set(options.only) - set(GPU_GROUPS)):
            parser.error(f"--only: {cpu_groups[0]} is measured on a CPU: omit --device cuda")
    if not (options.chart or options.only or options.quick or options.model):
        options.chart = REPOSITORY_ROOT / "docs/speed.svg"
    if options.chart and options.chart.suffix.lower() not in (".svg", ".png"):
        parser.error(f"--chart: {options.chart} is neither an .svg nor a .png")
    options.only = [group for group in GROUPS if group in (options.only or GROUPS)]
    required_packages = [
        *(name for group in options.only for name in GROUPS[group][1]),
        *(["matplotlib"] * bool(options.chart)),
    ]
    if missing := sorted({name for name in required_packages if not find_spec(name)}):
        parser.error(f"{', '.join(missing)} not found: pip install -e '.[train,dev]' -r benchmarks/requirements.txt")
    for path in filter(None, (options.json, options.chart)):
        path.parent.mkdir(parents=True, exist_ok=True)
    return options


def run_group(group: str, context: BenchmarkContext) -> Section:
    start_s, start_cpu_s = time.monotonic(), hardware.get_other_process_cpu_s()
    section = pkgutil.resolve_name(f"benchmarks.timing.{GROUPS[group][0]}")(context)
    elapsed_s = time.monotonic() - start_s
    section.other_process_cores = (
        sum(cpu_s - start_cpu_s.get(pid, 0) for pid, cpu_s in hardware.get_other_process_cpu_s().items()) / elapsed_s
    )
    print(*(table.to_markdown() for table in section.tables), sep="\n", flush=True)
    # PyTorch's threads wait for each other, so one busy process can slow the baseline 4× and inflate the ratios.
    if section.other_process_cores > MAX_OTHER_PROCESS_CORES:
        cores = section.other_process_cores
        print(f"**Disturbed:** other processes used {cores:.2f} cores during `{group}`. Run it again.\n")
    print(f"({group} took {elapsed_s:.0f} s)", file=sys.stderr)
    return section


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that the servers are stopped too
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # otherwise each start compiles the imports that uv installed
    context = BenchmarkContext(options.data, options.model and options.model.resolve(), options.device, options.quick)
    hardware_description, sections = hardware.describe_hardware(options.device), {}
    mean_kb = sum(map(len, context.small_jpegs)) / len(context.small_jpegs) / 1e3
    image_description = f"{'real' if options.data else 'synthetic'} images, {mean_kb:.0f} kB"
    print(f"{hardware_description}; {image_description} at 640×480.\n", flush=True)
    for group in options.only:
        sections[group] = run_group(group, context)
        results = {"machine": hardware_description, "images": image_description, "quick": options.quick}
        results["groups"] = {name: asdict(section) for name, section in sections.items()}
        options.json.write_text(json.dumps(results, indent=1) + "\n")  # after each group, in case a later one fails

    target_results = [result for section in sections.values() for result in section.target_results]
    if target_results:
        print(make_targets_table(target_results).to_markdown())
    if options.chart and (panels := [panel for section in sections.values() for panel in section.panels]):
        from benchmarks.timing.chart import draw_chart

        draw_chart(panels, f"Medians. {hardware_description.partition(';')[0]}", options.chart)
    raise SystemExit(any(result.passed is False for result in target_results))


if __name__ == "__main__":
    try:
        main()
    except ClearpaneError as error:
        raise SystemExit(str(error)) from None
