"""Every constant and struct of the bindings, held against its vendor's header by the compiler."""

import ctypes
import subprocess

import pytest
from msgspec.structs import astuple

from gpudoctor.doctor.queries.drivers import statuses
from gpudoctor.drivers import cuda, hip, level_zero, opencl, vulkan, vulkan_features, vulkan_types
from gpudoctor.probes.gpu import nvml
from tests.support.command import require
from tests.support.doubles import nvidia


def hold(headers, facts, *flags):
    """`facts` maps C expressions to the numbers that we take them for."""
    assert facts
    lines = [f"#include <{header}>" for header in ("stddef.h", *headers.split())]
    lines += [f'_Static_assert(({left}) == {right}, "{left}");' for left, right in facts.items()]
    command = [require("cc"), "-fsyntax-only", *flags, "-xc", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def prefixed(prefix, table):
    return {prefix + name: number for name, number in table.items()}


def structs(*modules):
    found = (kind for module in modules for kind in vars(module).values())
    return {k for k in found if isinstance(k, type) and issubclass(k, ctypes.Structure)}


def layout(kind):
    name = kind.__name__
    facts = {f"sizeof({name})": ctypes.sizeof(kind)}
    for field, _ in kind._fields_:
        facts[f"offsetof({name}, {field})"] = getattr(kind, field).offset
        facts[f"sizeof((({name} *)0)->{field})"] = getattr(kind, field).size
    return facts


def test_a_wrong_number_is_caught():
    with pytest.raises(AssertionError, match="MULTIPROCESSOR_COUNT"):
        hold("cuda.h", {"CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 63}, f"-I{nvidia.HEADERS}")


def test_cuda():
    facts = prefixed("CU_DEVICE_ATTRIBUTE_", cuda.ATTRIBUTES) | prefixed(
        "CUDA_ERROR_", cuda.STATUSES
    )
    hold("cuda.h", facts, f"-I{nvidia.HEADERS}")


@pytest.mark.parametrize(
    ("header", "table"), [("cuda.h", statuses.CUDA), ("nvml.h", statuses.NVML)]
)
def test_the_statuses_that_checks_compare_with(header, table):
    groups = [group for group in astuple(table) if isinstance(group, dict)]
    for group in groups:
        hold(header, group, f"-I{nvidia.HEADERS}")
    assert groups


def test_nvml():
    bits = {name: bit for bit, name in nvml.THROTTLES.items()}
    facts = {
        "NVML_ERROR_GPU_IS_LOST": nvml.GPU_IS_LOST,
        "nvmlClocksEventReasonSwPowerCap": bits["power-cap"],
        "nvmlClocksEventReasonSwThermalSlowdown": bits["thermal"],
        "nvmlClocksThrottleReasonHwSlowdown": bits["hardware-slowdown"],
        "nvmlClocksThrottleReasonHwThermalSlowdown": bits["hardware-thermal"],
        "nvmlClocksThrottleReasonHwPowerBrakeSlowdown": bits["power-brake"],
    }
    hold("nvml.h", facts, f"-I{nvidia.HEADERS}")


def test_hip(hip_headers):
    facts = prefixed("hipDeviceAttribute", hip.ATTRIBUTES) | {
        "hipErrorNoDevice": hip.NO_DEVICE,
        "hipMemcpyHostToDevice": hip.HOST_TO_DEVICE,
        "hipMemcpyDeviceToHost": hip.DEVICE_TO_HOST,
        f"sizeof(hipDeviceProp_t) <= {hip.PROPERTIES_BYTES}": 1,
    }
    renamed = "R0600" in (hip_headers / "hip/hip_runtime_api.h").read_text()
    for field, (offset, size) in hip.PROPERTIES[
        "hipGetDeviceProperties" + "R0600" * renamed
    ].items():
        facts[f"offsetof(hipDeviceProp_t, {field})"] = offset
        facts[f"sizeof(((hipDeviceProp_t *)0)->{field})"] = size
    hold("hip/hip_runtime_api.h", facts, f"-I{hip_headers}", "-D__HIP_PLATFORM_AMD__")


def test_level_zero():
    facts = prefixed("ZE_RESULT_ERROR_", level_zero.STATUSES) | prefixed(
        "ZE_", level_zero.CONSTANTS
    )
    for kind in structs(level_zero):
        facts |= layout(kind)
        if hasattr(kind, "STYPE"):
            facts[f"ZE_STRUCTURE_TYPE_{kind.__name__[3:-2].upper()}"] = kind.STYPE
    hold("level_zero/ze_api.h", facts)


def test_opencl():
    numbers = {name: number for name, (number, _) in opencl.ALL_QUERIES.items()}
    numbers |= {"TYPE_CPU": opencl.DEVICE_TYPE_CPU, "TYPE_ALL": opencl.DEVICE_TYPE_ALL}
    facts = prefixed("CL_DEVICE_", numbers) | prefixed("CL_", opencl.STATUSES)
    facts["CL_DRIVER_VERSION"] = facts.pop("CL_DEVICE_DRIVER_VERSION")
    facts["CL_PLATFORM_NAME"] = opencl.PLATFORM_NAME
    hold("CL/cl.h CL/cl_ext.h", facts, "-DCL_TARGET_OPENCL_VERSION=300")


def test_vulkan():
    """Structs newer than the installed header are passed over."""
    command = [require("cc"), "-E", "-xc", "-"]
    header = subprocess.check_output(command, input="#include <vulkan/vulkan.h>", text=True)
    words = set(header.split())
    types = {w.replace("_", "").lower(): w for w in words if w.startswith("VK_STRUCTURE_TYPE_")}
    facts = prefixed("VK_ERROR_", vulkan.STATUSES)
    newer = {kind for kind in structs(vulkan_types, vulkan_features) if kind.__name__ not in words}
    assert all("Cooperative" in k.__name__ or "Bfloat16" in k.__name__ for k in newer)
    for kind in structs(vulkan_types, vulkan_features) - newer:
        facts |= layout(kind)
        if hasattr(kind, "structure_type"):
            facts[types[f"vkstructuretype{kind.__name__[2:].lower()}"]] = kind.structure_type
    hold("vulkan/vulkan.h", facts)
