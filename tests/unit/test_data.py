"""Every table in data/ loads as its type, and says where its facts come from."""

import ast
import importlib
import re
import tomllib
from pathlib import Path
from typing import get_args

import pytest

import gpudoctor
from gpudoctor.data import load_table
from gpudoctor.doctor.catalogue import all_checks
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.queries.hardware.health import Fault
from gpudoctor.doctor.queries.hardware.quirks import QUIRKS
from gpudoctor.doctor.queries.places.container_runtime import RUNTIMES
from gpudoctor.doctor.queries.system.kernel_driver import Cause
from gpudoctor.messages import catalogue

ROOT = Path(gpudoctor.__file__).parent
TABLES = sorted(path.stem for path in (ROOT / "data").glob("*.toml"))


def nodes_of_files_with(word):
    for path in ROOT.rglob("*.py"):
        if word in (text := path.read_text("utf-8")):
            module = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
            yield from ((module, node) for node in ast.walk(ast.parse(text)))


@pytest.fixture(scope="module")
def kinds():
    """The type that the package gives to `load_table`, by the table's name."""
    return {
        node.args[0].value: eval(ast.unparse(node.args[1]), vars(importlib.import_module(module)))
        for module, node in nodes_of_files_with("load_table(")
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "load_table"
    }


def has_source(value):
    """Tell whether a table has a source, or else each of its parts has."""
    if isinstance(value, dict):
        return bool(value.get("source", "").strip()) or has_source(list(value.values()))
    return isinstance(value, list) and bool(value) and all(map(has_source, value))


@pytest.mark.parametrize("name", TABLES)
def test_a_table_fits_the_type_that_it_is_loaded_as(name, kinds):
    assert load_table(name, kinds[name])


@pytest.mark.parametrize("name", TABLES)
def test_a_table_gives_its_sources(name):
    assert has_source(tomllib.loads((ROOT / "data" / f"{name}.toml").read_text("utf-8")))


def test_one_row_without_a_source_is_noticed():
    assert not has_source({"rows": [{"source": "a header"}, {"source": " ", "lanes": 8}]})


def test_every_package_that_code_names_is_in_the_table():
    """A look-up inside a function would otherwise fail only when its check fires."""
    used = {
        node.slice.value
        for _, node in nodes_of_files_with("system_packages")
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "PACKAGES"
        if isinstance(node.slice, ast.Constant)
    }
    assert used
    assert used <= PACKAGES.keys()


def test_every_runtime_has_advice_for_any_vendor():
    for runtime in RUNTIMES.values():
        assert runtime.options["other"] in runtime.advice.format(runtime.options["other"])


def test_every_pattern_compiles_and_needs_some_text():
    patterns = [message.pattern for message in catalogue.known_messages()]
    patterns += [row.name for row in QUIRKS.wired_lanes]
    patterns += [row.target for row in QUIRKS.no_graphics]
    assert not [pattern for pattern in patterns if re.search(pattern, "")]


def test_the_typed_causes_are_ids_of_checks():
    assert {*get_args(Cause), *get_args(Fault)} <= {check.id for check in all_checks()}


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        ("cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY", True),
        ("Not enough memory left.", True),
        ("CL_DEVICE_NOT_AVAILABLE", True),
        ("CUDA_ERROR_ILLEGAL_ADDRESS", False),
        (None, False),
    ],
)
def test_a_full_or_taken_device_is_a_transient_failure(error, transient):
    assert catalogue.is_transient(error) is transient
