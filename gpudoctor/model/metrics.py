"""The names of what a passport measures. A measuring child imports this, so it needs no msgspec."""

from typing import TYPE_CHECKING, Literal

MetricName = Literal[
    "bandwidth_gbps", "gemv_gbps", "fp32_gflops", "fp16_gflops", "fp64_gflops",
    "tensor_f16_gflops", "tensor_bf16_gflops", "tensor_tf32_gflops", "tensor_fp8_gflops",
    "tensor_int8_gops", "upload_gbps", "download_gbps", "dispatch_us", "memory_latency_ns",
]  # fmt: skip
TensorType = Literal["f16", "bf16", "tf32", "fp8", "int8"]
TENSOR_METRICS: dict[TensorType, MetricName] = {
    "f16": "tensor_f16_gflops",
    "bf16": "tensor_bf16_gflops",
    "tf32": "tensor_tf32_gflops",
    "fp8": "tensor_fp8_gflops",
    "int8": "tensor_int8_gops",
}
TuningKind = Literal["element_wise", "reduction", "matrix_multiply"]  # the kernels of --tune
Timer = Literal["device", "wall"]

TRANSFERS: tuple[MetricName, ...] = ("upload_gbps", "download_gbps")
# Their methods through wgpu: the device's copy alone, or with wgpu's own copy on the host.
HOST_BUFFER, STAGED = "host buffer", "staged"

# A later release may save names that this one lacks, so only mypy holds them to the lists.
if TYPE_CHECKING:
    SavedMetricName = MetricName
    SavedTuningKind = TuningKind
else:
    SavedMetricName = SavedTuningKind = str
