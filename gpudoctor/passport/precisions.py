"""The kinds of arithmetic that the tables of peaks name, and the metric of each."""

from typing import Literal

from gpudoctor.model.metrics import MetricName

Precision = Literal["fp16", "fp32", "fp64"]
ARITHMETIC_METRICS: dict[Precision, MetricName] = {
    "fp16": "fp16_gflops",
    "fp32": "fp32_gflops",
    "fp64": "fp64_gflops",
}
