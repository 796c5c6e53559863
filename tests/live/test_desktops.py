"""The constants that doctor uses on Windows, held against MinGW's headers."""

import ctypes
import re

from gpudoctor.doctor.queries.drivers.statuses import WINDOWS
from gpudoctor.probes.system import limits, windows
from tests.live.test_dxgi import mingw


def test_constants_are_the_headers():
    facts = {
        "SM_REMOTESESSION": windows.SM_REMOTESESSION,
        "(CM_GETIDLIST_FILTER_PRESENT | CM_GETIDLIST_FILTER_CLASS)": windows.PRESENT_OF_CLASS,
        **WINDOWS.disabled,
        "sizeof(MEMORYSTATUSEX)": ctypes.sizeof(limits.MemoryStatus),
        "offsetof(MEMORYSTATUSEX, ullAvailPageFile)": limits.MemoryStatus.ullAvailPageFile.offset,
        "sizeof(DEVINST)": ctypes.sizeof(ctypes.c_uint32),
    }
    checks = "".join(f'_Static_assert({name} == {n}, "");\n' for name, n in facts.items())
    mingw(f"#include <cfgmgr32.h>\n{checks}", "-fsyntax-only")
    (line,) = [x for x in mingw("#include <devguid.h>", "-E").splitlines() if "CLASS_DISPLAY" in x]
    digits = "".join(f"{int(n, 16):02x}" for n in re.findall(r"0x[0-9a-f]+", line.lower()))
    assert digits == re.sub(r"\W", "", windows.DISPLAY_CLASS)
