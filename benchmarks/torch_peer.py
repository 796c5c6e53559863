"""torch's rates on the first CUDA device, as JSON, at the passport's sizes and on random data."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from gpudoctor.passport.bench.tensor import SAMPLE_SECONDS

COLUMNS, BUFFER_BYTES, TRANSFER_BYTES = 8192, 1 << 30, 128 << 20
SIDE, REST_SECONDS = 8192, 0.2


def timed(action: Callable[[], object], repeats: int) -> float:
    """The seconds of one action, by the device's timer."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(200_000)  # the card waits while Python queues the work, and that is not timed
    start.record()
    for _ in range(repeats):
        action()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) / 1e3 / repeats)


def rate(work: int, action: Callable[[], object], repeats: int = 8) -> float:
    return work / statistics.median([timed(action, repeats) for _ in range(10)][1:]) / 1e9


def burst(action: Callable[[], object]) -> float:
    """As the passport's tensor figures: a pause, then seven samples of about 4 ms."""
    repeats = max(1, round(SAMPLE_SECONDS / min(timed(action, 1), timed(action, 1))))
    time.sleep(REST_SECONDS)
    return float(2 * SIDE**3 / statistics.median(timed(action, repeats) for _ in range(7)) / 1e9)


def tensor_rates() -> dict[str, float]:
    """The better of the two layouts of the right-hand matrix, in each type that the card has."""
    torch.backends.cuda.matmul.allow_tf32 = True
    left, right = torch.randn(2, SIDE, SIDE, device="cuda")
    found = {}
    for kind, dtype in {"f16": torch.half, "bf16": torch.bfloat16, "tf32": torch.float}.items():
        a, b = left.to(dtype), right.to(dtype)
        found[f"tensor_{kind}_gflops"] = max(burst(partial(torch.mm, a, c)) for c in (b, b.T))
    if torch.cuda.get_device_capability() >= (8, 9):
        a, b = left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn).T
        one = torch.ones((), device="cuda")
        product = partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.bfloat16)
        found["tensor_fp8_gflops"] = burst(product)
    a, b = torch.randint(-128, 128, (2, SIDE, SIDE), dtype=torch.int8, device="cuda")
    found["tensor_int8_gops"] = max(burst(partial(torch._int_mm, a, c)) for c in (b, b.T))
    return found


def rates() -> dict[str, float]:
    matrix = torch.randn(BUFFER_BYTES // 4 // COLUMNS, COLUMNS, device="cuda")
    duplicate, vector = torch.empty_like(matrix), torch.randn(COLUMNS, device="cuda")
    host = torch.randn(TRANSFER_BYTES // 4).pin_memory()
    card = host.cuda()
    return {
        "bandwidth_gbps": rate(2 * BUFFER_BYTES, lambda: duplicate.copy_(matrix)),
        "gemv_gbps": rate(BUFFER_BYTES, lambda: torch.mv(matrix, vector)),
        "upload_gbps": rate(TRANSFER_BYTES, lambda: card.copy_(host, non_blocking=True), 2),
        "download_gbps": rate(TRANSFER_BYTES, lambda: host.copy_(card, non_blocking=True), 2),
    }


if __name__ == "__main__":
    print(json.dumps(rates() | tensor_rates()))
