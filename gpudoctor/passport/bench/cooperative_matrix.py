"""Why a wgpu route has no tensor figure, though its device has cooperative matrices.

wgpu opens a device with an experimental feature only if its caller opts in. The C interface under
the Python package has no field for that, so it lists this feature and refuses every request for it.
"""

from gpudoctor.compute.engines.base import Engine
from gpudoctor.compute.engines.webgpu import WgpuEngine
from gpudoctor.model.metrics import MetricName

FEATURE = "cooperative-matrix"
REASON = "the device has cooperative matrices, but wgpu for Python cannot enable them (as of 0.33)"


def omitted(engine: Engine) -> dict[MetricName, str]:
    is_listed = isinstance(engine, WgpuEngine) and FEATURE in engine.adapter.features
    return {"tensor_f16_gflops": REASON} if is_listed else {}
