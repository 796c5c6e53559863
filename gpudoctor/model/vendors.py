"""Vendors by PCI id, or by Khronos id for those that have none. Probes import it: Python 3.9."""

import re

NVIDIA, AMD, INTEL, APPLE = 0x10DE, 0x1002, 0x8086, 0x106B
MICROSOFT, QUALCOMM, MESA = 0x1414, 0x5143, 0x10005
POCL_PLATFORM = "Portable Computing Language"  # its name in OpenCL
# virtio, QEMU, VMware, QXL, Hyper-V, VirtualBox
HYPERVISORS = {0x1AF4, 0x1234, 0x15AD, 0x1B36, MICROSOFT, 0x80EE}

NAMES = {
    NVIDIA: "NVIDIA",
    AMD: "AMD",
    INTEL: "Intel",
    APPLE: "Apple",
    0x1010: "Imagination",
    0x102B: "Matrox",
    0x1234: "QEMU",
    0x13B5: "Arm",
    MICROSOFT: "Microsoft",
    0x14E4: "Broadcom",
    0x15AD: "VMware",
    0x1A03: "ASPEED",
    0x1AE0: "Google",
    0x1AF4: "Red Hat",
    0x1B36: "Red Hat",
    QUALCOMM: "Qualcomm",
    MESA: "Mesa",
    0x10006: "PoCL",
}
# Direct3D gives a Snapdragon's ACPI id, "QCOM", of which the OpenCL probe keeps the low half.
OTHER_IDS = {0x4D4F4351: QUALCOMM, 0x4351: QUALCOMM}
ALIASES = {"ati": "AMD", "advanced micro devices": "AMD"}

# ATI's Rage XL and ES1000, the display chips of older servers.
DISPLAY_ONLY = {(AMD, 0x4752), (AMD, 0x515E)}


def ids_of(text: str) -> list[int]:
    """A vendor's ids, from its name as lspci or clinfo prints it: "Intel(R) Corporation"."""
    names = {name.lower(): name for name in NAMES.values()} | ALIASES
    found = re.match(rf"\s*({'|'.join(names)})(\W|$)", text.lower())
    return [id for id, name in NAMES.items() if found and name == names[found[1]]]
