"""Every speed target. Each function takes the measured value and returns a `TargetResult`."""

from functools import partial

from benchmarks.timing.report import TargetResult


def _define_min_speedup(name: str, target: float, number_format: str = "{:.1f}×") -> partial[TargetResult]:
    return partial(TargetResult, name, target=target, is_minimum=True, number_format=number_format)


def _define_maximum(name: str, target: float, number_format: str) -> partial[TargetResult]:
    return partial(TargetResult, name, target=target, is_minimum=False, number_format=number_format)


check_default_speedup = _define_min_speedup("`POST /segment`, 640×480, against the baseline's forward pass", 50)
check_small_speedup = _define_min_speedup("the same at `size=small`", 90)
check_resnet_speedup = _define_min_speedup("the paper's ResNet-50 as served, on a CPU without VNNI", 2)
check_resnet_vnni_speedup = _define_min_speedup("the paper's ResNet-50 as served, on a CPU with VNNI", 4)
check_openvino_speedup = _define_min_speedup(
    "inference, against the same network in OpenVINO's untuned int8", 1.25, "{:.2f}×"
)
check_overhead = _define_maximum("overhead: the fraction of a request's latency that is not inference", 0.1, "{:.1%}")
check_large_image_ratio = _define_maximum("latency of a 12-megapixel JPEG, relative to 640×480", 2, "{:.2f}×")
check_http_output_ratio = _define_maximum("the slowest output at 12 megapixels, relative to the mask", 2.5, "{:.2f}×")
check_python_output_ratio = _define_maximum("the same in Python", 2.5, "{:.2f}×")
check_cli_output_ratio = _define_maximum("the same in `clearpane segment`, per additional image", 2.5, "{:.2f}×")
check_small_iou_loss = _define_maximum("IoU loss at `size=small`", 0.05, "{:.3f}")
check_quantization_iou_change = _define_maximum("IoU change from fp32 to the served precision", 0.01, "{:.3f}")
check_throughput = _define_min_speedup("throughput, against the same network in PyTorch behind LitServe", 7)
check_startup_time = _define_maximum("startup time, model cached", 3, "{:.1f} s")
check_memory = _define_maximum("resident memory, after small and large images", 500, "{:.0f} MB")
check_idle_cpu = _define_maximum("idle CPU use, as a fraction of one core", 0.01, "{:.1%}")

check_gpu_inference = _define_maximum("inference on an H100-class GPU", 2, "{:.1f} ms")
check_gpu_request = _define_maximum("`POST /segment`, 640×480, on an H100-class GPU", 6, "{:.1f} ms")
check_gpu_resnet_speedup = _define_min_speedup("the paper's ResNet-50 as served, against PyTorch on the same GPU", 4)
