"""wgpu's C header, read straight into the tables that cffi's compiled modules hold.

On import, wgpu has cffi parse its header with a parser for all of C, which takes longer than any
driver takes to answer. The header is generated and has only a few kinds of declaration, so
patterns read it fifteen times as fast. Nothing is stored, so nothing can be stale. A header with
anything else in it is left to cffi.
"""

from __future__ import annotations

import re
from typing import Any

import _cffi_backend
import cffi
from cffi import cffi_opcode as op

FORMAT = 0x2601  # of the tables; every cffi since 1.0 reads it
COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
DEFINE = re.compile(r"^#define +(\w+) +(\w+)[ \t]*$", re.MULTILINE)
INNER_UNION = re.compile(r"\bunion\s*\{([^{}]*)\}")
DECLARATION = re.compile(r"([^;{]*)(?:\{([^{}]*)\}\s*(\w+)\s*)?;")
# Each of these matches a whole declaration, or the part before its braces.
BLOCK = re.compile(r"typedef (struct|union|enum) (\w+)")
FORWARD = re.compile(r"struct (\w+)")
CALLBACK = re.compile(r"typedef ([\w *]+)\(\*(\w+)\)\(([\w *,]*)\)")
FUNCTION = re.compile(r"([\w *]+[ *])(wgpu\w+)\(([\w *,]*)\)")
CONSTANT = re.compile(r"static const \w+ (\w+) = ([\w ()<|]+)")
NAMED = re.compile(r"\s*(\w[\w\s*]*[\s*])(?!(?:int|long|double|const)\b)(\w+)\s*")


class Tables:
    """The declarations of one header. A type is known by its place in `types`.

    What it cannot read raises KeyError or ValueError.
    """

    def __init__(self, header: str) -> None:
        self.types: list[bytes] = []
        self.places: dict[str, int] = {}  # by the type's spelling
        self.typedefs: dict[str, int] = {}
        self.globals: dict[str, tuple[bytes, int]] = {}
        self.structs: dict[str, tuple[int, list[bytes]]] = {}  # flags, and fields
        self.enums: dict[str, list[str]] = {}
        header = COMMENT.sub(" ", header)
        for name, value in DEFINE.findall(header):
            self.globals[name] = _code(op.OP_CONSTANT_INT, -1), int(value, 0)
        for declared in _declarations(DEFINE.sub("", header)):
            self.declare(*declared)

    def declare(self, head: str, body: str, alias: str) -> None:
        if alias and (found := BLOCK.fullmatch(head)):
            kind, tag = found.groups()
            self.typedefs[alias] = self.block(kind, tag, body)
        elif alias:
            raise ValueError(head)
        elif found := CALLBACK.fullmatch(head):
            function = self.function(found[1], found[3])
            self.typedefs[found[2]] = self.add(_code(op.OP_POINTER, function))
        elif head.startswith("typedef "):
            spelling, name = _named(head.removeprefix("typedef "))
            self.typedefs[name] = self.place(spelling)
        elif found := FUNCTION.fullmatch(head):
            self.globals[found[2]] = _code(op.OP_DLOPEN_FUNC, self.function(found[1], found[3])), 0
        elif found := CONSTANT.fullmatch(head):
            if found[2].isalnum():  # cffi gives no value to an expression either
                self.globals[found[1]] = _code(op.OP_CONSTANT_INT, -1), int(found[2], 0)
        elif not FORWARD.fullmatch(head):
            raise ValueError(head)

    def block(self, kind: str, tag: str, body: str) -> int:
        """Read the members of a struct, a union or an enum."""
        if kind == "enum":
            members = [member.split("=") for member in body.split(",") if member.strip()]
            values = {name.strip(): int(value, 0) for name, value in members}
            if not 0 <= min(values.values()) <= max(values.values()) < 1 << 32:
                raise ValueError(tag)
            self.enums[tag] = list(values)
            self.globals |= {name: (_code(op.OP_ENUM, -1), value) for name, value in values.items()}
        else:
            fields = [_named(field) for field in body.split(";") if field.strip()]
            codes = [_code(op.OP_NOOP, self.place(of)) + name.encode() for of, name in fields]
            self.structs[tag] = op.F_UNION if kind == "union" else 0, codes
        return self.place(f"{kind} {tag}")

    def function(self, result: str, parameters: str) -> int:
        given = [] if parameters == "void" else parameters.split(",")
        codes = [_code(op.OP_NOOP, self.place(_named(parameter)[0])) for parameter in given]
        return self.add(
            _code(op.OP_FUNCTION, self.place(result)), *codes, _code(op.OP_FUNCTION_END)
        )

    def place(self, spelling: str) -> int:
        if spelling not in self.places:
            words = [word for word in spelling.replace("*", " * ").split() if word != "const"]
            plain = " ".join(words)
            if plain not in self.places:
                self.places[plain] = self.new_type(plain)
            self.places[spelling] = self.places[plain]
        return self.places[spelling]

    def new_type(self, name: str) -> int:
        kind, _, tag = name.partition(" ")
        if name.endswith("*"):
            return self.add(_code(op.OP_POINTER, self.place(name[:-1])))
        if kind in ("struct", "union", "enum") and tag.isidentifier():
            if kind == "struct":
                self.structs.setdefault(tag, (op.F_OPAQUE, []))
            return self.add(b"")  # `ffi` fills it in, once the names can be sorted
        if name in self.typedefs:
            return self.typedefs[name]
        primitive = op.PRIM_VOID if name == "void" else op.PRIMITIVE_TO_INDEX[name]
        return self.add(_code(op.OP_PRIMITIVE, primitive))

    def add(self, *codes: bytes) -> int:
        self.types += codes
        return len(self.types) - len(codes)

    def ffi(self) -> Any:
        """cffi searches each table by halving, so each is sorted by name."""
        structs, enums = [], []
        for number, (tag, (flags, fields)) in enumerate(sorted(self.structs.items())):
            place = self.places[f"{'union' if flags == op.F_UNION else 'struct'} {tag}"]
            self.types[place] = _code(op.OP_STRUCT_UNION, number)
            structs.append((_word(place) + _word(flags) + tag.encode(), *fields))
        for number, (tag, members) in enumerate(sorted(self.enums.items())):
            place = self.places[f"enum {tag}"]
            self.types[place] = _code(op.OP_ENUM, number)
            names = f"{tag}\0{','.join(members)}".encode()
            enums.append(_word(place) + _word(op.PRIM_UINT32) + names)
        if not all(self.types):
            raise ValueError("a union or an enum has no members")
        named = sorted(self.globals.items())
        return _cffi_backend.FFI(
            "wgpu",
            _version=FORMAT,
            _types=b"".join(self.types),
            _globals=tuple(x for name, (code, n) in named for x in (code + name.encode(), n)),
            _struct_unions=tuple(structs),
            _enums=tuple(enums),
            _typenames=tuple(
                _word(at) + name.encode() for name, at in sorted(self.typedefs.items())
            ),
        )


class QuickFFI:
    """Stands in for `cffi.FFI` while wgpu is imported."""

    def __init__(self) -> None:
        self._header, self._ffi = "", _cffi_backend.FFI()

    def cdef(self, header: str) -> None:
        self._header += header
        try:
            self._ffi = Tables(self._header).ffi()
        except (KeyError, ValueError):
            self._ffi = cffi.api.FFI()
            self._ffi.cdef(self._header)

    def set_source(self, name: str, source: None) -> None:
        """It matters only to a module that is compiled."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ffi, name)


def _declarations(header: str) -> list[tuple[str, str, str]]:
    """Each one's head, and what is inside and after its braces. An inner union is given a name."""
    unions: list[tuple[str, str, str]] = []

    def lift(found: re.Match[str]) -> str:
        tag = f"Union{len(unions)}"
        unions.append((f"typedef union {tag}", found[1], tag))
        return f"union {tag} "

    header, declarations, end = INNER_UNION.sub(lift, header).rstrip(), [], 0
    while end < len(header):
        if not (found := DECLARATION.match(header, end)):
            raise ValueError(header[end:])
        declarations.append((" ".join(found[1].split()), found[2] or "", found[3] or ""))
        end = found.end()
    return declarations + unions


def _named(text: str) -> tuple[str, str]:
    """Split `char const *data` into its type and its name."""
    if not (found := NAMED.fullmatch(text)):
        raise ValueError(text)
    return found[1], found[2]


def _code(operation: int, argument: int = 0) -> bytes:
    return _word(argument << 8 | operation)


def _word(number: int) -> bytes:
    return number.to_bytes(4, "big", signed=True)
