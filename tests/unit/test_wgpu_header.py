"""The quick reading of wgpu's header gives what cffi's own parser gives."""

import runpy

import cffi
import pytest

from gpudoctor.drivers.wgpu_header import QuickFFI, Tables


def shape(ffi, ctype, deep=True):
    """All that the C side can tell of a type. A struct is opened only where it is held whole."""
    if ctype.kind == "pointer":
        return "pointer", shape(ffi, ctype.item, deep=False)
    if ctype.kind == "function":
        return "function", [shape(ffi, part, False) for part in (ctype.result, *ctype.args)]
    if ctype.kind == "enum":
        return "enum", ffi.sizeof(ctype), int(ffi.cast(ctype, -1)), ctype.relements
    if ctype.kind in ("struct", "union") and deep:
        fields = [(name, field.offset, shape(ffi, field.type)) for name, field in ctype.fields]
        return ctype.kind, ffi.sizeof(ctype), ffi.alignof(ctype), fields
    return ctype.cname.removeprefix("struct ")


def contents(ffi, path):
    library, found = ffi.dlopen(path), {}
    for name in ffi.list_types()[0]:
        if name.startswith("WGPU"):
            found[name] = shape(ffi, ffi.typeof(name))
    for name in dir(library):
        try:
            value = getattr(library, name)
        except ffi.error:  # a constant that is an expression
            continue
        found[name] = value if isinstance(value, int) else shape(ffi, ffi.typeof(value))
    return found


def test_every_type_function_and_constant_is_what_cffi_reads(tmp_path):
    from wgpu.backends.wgpu_native._ffi import get_wgpu_header, lib_path

    header, theirs = get_wgpu_header(), cffi.FFI()
    theirs.cdef(header)
    theirs.set_source("theirs", None)
    theirs.emit_python_code(str(tmp_path / "theirs.py"))  # or each name would be parsed anew
    expected = contents(runpy.run_path(tmp_path / "theirs.py")["ffi"], lib_path)
    assert {"WGPULimits", "wgpuCreateInstance", "WGPUBackendType_Vulkan"} < set(expected)
    assert contents(Tables(header).ffi(), lib_path) == expected


@pytest.mark.parametrize(
    ("declaration", "size"),
    [
        ("typedef struct A { uint8_t bytes[16]; } A;", 16),
        ("typedef struct A { uint32_t x : 1; uint32_t y : 1; } A;", 4),
        ("typedef struct A { uint32_t x, y; } A;", 8),
        ("typedef struct A { union { double x; char y; }; } A;", 8),
        ("typedef struct { double x; } A;", 8),
        ("typedef enum A { First, Second } A;", 4),
        ("typedef enum A { Negative = -1 } A;", 4),
        ("typedef enum A { Large = 0x100000000 } A;", 8),
        ("typedef unsigned A;", 4),
        ("typedef char A; void wgpuPrint(char *format, ...);", 1),
        ("typedef char A; void wgpuSet(long long);", 1),
        ("typedef char A; void wgpuSet(unsigned int);", 1),
        ("#define OCTAL 010\ntypedef char A;", 1),
    ],
)
def test_what_the_patterns_do_not_know_is_left_to_cffi(declaration, size):
    with pytest.raises((KeyError, ValueError)):
        Tables(declaration).ffi()
    ffi = QuickFFI()
    ffi.cdef(declaration)
    assert ffi.sizeof("A") == size
