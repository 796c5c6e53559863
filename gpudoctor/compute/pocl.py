"""The trial of PoCL's CPU device, begun together with the probes.

PoCL reads its whole library of functions to compile any kernel, which takes longer than all the
rest of `doctor`. It computes on no card, so it need not wait to hear that the cards are safe.
"""

import os
from collections.abc import Mapping
from contextlib import ExitStack

from gpudoctor.discovery.work_variables import for_pocl
from gpudoctor.isolation import limits
from gpudoctor.isolation.call import call
from gpudoctor.isolation.channel import note
from gpudoctor.isolation.runner import Child
from gpudoctor.model.vendors import POCL_PLATFORM
from gpudoctor.probes.host import Host


def is_pocl(native: Mapping[str, object]) -> bool:
    return native.get("platform_name") == POCL_PLATFORM


def begin_trial(host: Host, stack: ExitStack) -> Child | None:
    """Start a child that ends with `stack`. It notes, as `partial`, which device it tries."""
    if limits.low() or limits.has_few_files():
        return None
    # A PoCL that is built for CUDA opens a context on every card that it can list.
    env = for_pocl({**host.env, "CUDA_VISIBLE_DEVICES": "-1"}, stack)
    return stack.enter_context(Child(call(try_pocl), env, limits=host.limits))


def try_pocl() -> None:
    from gpudoctor.probes.system import search

    here = Host("", os.environ)
    drivers = search.split(here, "OCL_ICD_FILENAMES")
    drivers += [search.manifest_library(here, path) or "" for path in search.opencl_vendors(here)]
    own = next((path for path in drivers if "pocl" in os.path.basename(path)), None)
    if not own:
        return  # listing would start every other driver once more
    # NVIDIA's would first open every card. Others stay, since their LLVM can clash with PoCL's.
    others = set(drivers) - {own}
    if others and all("libnvidia-opencl" in path for path in others):
        # Khronos's loader takes a library's name from the first, and ocl-icd from the second.
        os.environ["OCL_ICD_FILENAMES"] = os.environ["OCL_ICD_VENDORS"] = own

    from gpudoctor.compute import smoke
    from gpudoctor.compute.engines import RouteAddress, opencl_identity
    from gpudoctor.probes.gpu.opencl import probe

    for seen in probe(here)["sightings"]:
        if seen.type == "software" and seen.access and is_pocl(native := seen.access.native or {}):
            address = RouteAddress(
                backend="opencl",
                engine="opencl",
                probe="gpu.opencl",
                index=seen.access.index,
                identity=opencl_identity(native),
                adapter=None,
                adapter_index=None,
            )
            note(partial=address["identity"])
            smoke.compute(address)
            return
