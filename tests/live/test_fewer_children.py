"""A child that has loaded a driver goes on to compute, and PoCL's trial begins with the probes."""

import json
import shutil
import subprocess
from contextlib import ExitStack

import psutil
import pytest
from msgspec.structs import replace

from gpudoctor.compute import pocl
from gpudoctor.compute.trial import try_routes
from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import Probing
from gpudoctor.isolation import runner
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import PROBES
from tests.support.command import COMMAND, require, software_only, without_driver_caches
from tests.support.doubles import runtimes, values
from tests.support.doubles.nvidia import HEADERS, card, nvidia
from tests.support.probing import host
from tests.support.staging import Machine


@pytest.fixture
def started(monkeypatch):
    """The label of each child that has been started."""
    labels, start = [], runner._start

    def noting(call, *rest):
        labels.append(call.label)
        return start(call, *rest)

    monkeypatch.setattr(runner, "_start", noting)
    return labels


def compile_library(source, library, *needed):
    compiling = [require("cc"), "-shared", "-include", "stdio.h", "-fPIC", "-xc", "-", "-xnone"]
    subprocess.run([*compiling, *needed, "-o", library], input=source, text=True, check=True)


def routes_of(probing, backend):
    return list(snapshot_of(probing.host, probing.collect(60, [PROBES[backend]])).routes())


def test_the_child_that_listed_cuda_tries_one_card_and_each_other_gets_its_own(tmp_path, started):
    env = nvidia(tmp_path, [card(), card(), card(memory_free=0)])
    values.install("cuda_trial.c", tmp_path / "libcuda.so.1", f"-I{HEADERS}")
    with Probing(host(env)) as probing:
        trials = try_routes(probing.host, routes_of(probing, "cuda"), 60, probing.idle_children())
    assert [trial.outcome for trial in trials] == ["ok", "ok", "failed"]
    assert started == ["gpu.cuda", "compute", "compute"]


@pytest.mark.thorough
@pytest.mark.parametrize(("driver", "own_children"), [(None, 0), ("another version", 1)])
def test_pocls_early_trial_counts_only_for_the_device_that_it_tried(
    tmp_path, started, driver, own_children
):
    with Probing(Host("", software_only(tmp_path))) as probing:
        early = pocl.begin_trial(probing.host, probing)
        ((device, route),) = routes_of(probing, "opencl")
        if driver:
            route = replace(route, native={**route.native, "DRIVER_VERSION": driver})
        (trial,) = try_routes(probing.host, [(device, route)], 60, probing.idle_children(), early)
    assert trial.outcome == ("failed" if driver else "ok")
    assert started.count("compute") == own_children


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("other", "loaded"), [("nvidia-opencl", False), ("RusticlOpenCL", True), ("pocl", True)]
)
def test_pocl_is_tried_beside_every_other_driver_but_nvidias(tmp_path, other, loaded):
    mark, library = tmp_path / "loaded", tmp_path / f"lib{other}.so.1"
    source = f'__attribute__((constructor)) void mark(void) {{ fopen("{mark}", "w"); }}'
    compile_library(source, library)
    (tmp_path / "second.icd").write_text(str(library))
    shutil.copy("/etc/OpenCL/vendors/pocl.icd", tmp_path)
    env = {**software_only(tmp_path), "OCL_ICD_VENDORS": str(tmp_path)}
    with ExitStack() as stack:
        result = pocl.begin_trial(Host("", env), stack).result(60)
    assert (result.outcome, result.notes["step"], mark.exists()) == ("ok", "computing", loaded)


@pytest.mark.thorough
def test_a_pocl_that_drives_cuda_finds_no_card_in_the_early_trial(tmp_path):
    mark, library = tmp_path / "cards", tmp_path / "libpocl.so.2"
    source = f"""
        int cuInit(int), cuDeviceGetCount(int *), count;
        __attribute__((constructor)) void look(void) {{
            if (!cuInit(0)) cuDeviceGetCount(&count);
            dprintf(fileno(fopen("{mark}", "w")), "%d", count);
        }}"""
    env = {
        **software_only(tmp_path),
        **nvidia(tmp_path, [card()]),
        "OCL_ICD_VENDORS": str(tmp_path),
    }
    compile_library(source, library, tmp_path / "libcuda.so.1")
    (tmp_path / "pocl.icd").write_text(str(library))
    with ExitStack() as stack:
        pocl.begin_trial(Host("", env), stack).result(60)
    assert mark.read_text() == "0"


@pytest.mark.parametrize(("platform", "idle"), [("Test", 1), ("Portable Computing Language", 0)])
def test_a_child_that_listed_a_card_through_pocl_does_not_stay_on_it(tmp_path, platform, idle):
    with Probing(host(runtimes.opencl(tmp_path, [{"vendor": platform}]))) as probing:
        assert len(routes_of(probing, "opencl")) == 1
        assert len(probing.idle_children()) == idle


def test_without_pocl_the_early_child_loads_no_driver(tmp_path):
    with ExitStack() as stack:
        result = pocl.begin_trial(host({"OCL_ICD_VENDORS": str(tmp_path)}), stack).result(60)
    assert (result.outcome, result.notes.get("step")) == ("ok", None)


@pytest.mark.thorough
def test_the_early_trial_does_not_hide_a_cache_that_pocl_cannot_make(lean_cli):
    env = {**without_driver_caches(), "XDG_CACHE_HOME": "/proc/none", "LD_AUDIT": None}
    diagnosis = lean_cli.json("doctor", env=env, status=None)
    assert "opencl" not in [route["backend"] for route in diagnosis["routes"]]
    assert any("XDG_CACHE_HOME" in finding["summary"] for finding in diagnosis["findings"])


@pytest.mark.thorough
def test_an_experiments_listing_goes_on_to_its_computation(tmp_path, started):
    stub, real = tmp_path / "stub", tmp_path / "real"
    nvidia(stub, [], cuda_init=34, libraries=["cuda"])
    nvidia(real, [card()])
    values.install("cuda_trial.c", real / "libcuda.so.1", f"-I{HEADERS}")
    machine = Machine(env={"LD_LIBRARY_PATH": f"{stub}:{real}"}, compute=True)
    cures = [one for one in machine.examine(tmp_path).experiments if one.restored]
    assert [trial.outcome for trial in cures[0].trials] == ["ok"]
    assert "compute" not in started


@pytest.mark.thorough
@pytest.mark.parametrize("flag", [["--log", "-"], ["--log=/dev/stdin"]], ids=" ".join)
def test_the_machine_is_asked_only_when_a_piped_log_has_ended(lean_cli, tmp_path, flag):
    env = lean_cli.environment(nvidia(tmp_path, [card()], libraries=["nvml"]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "doctor", "--json", *flag], env=env, **pipes) as doctor:
        doctor.stdin.write(b"the job is still running\n" * 10_000)  # more than a pipe holds
        doctor.stdin.flush()
        children = psutil.Process(doctor.pid).children()
        values.write(tmp_path, 0, ecc_uncorrected=2)
        findings = json.loads(doctor.communicate()[0])["findings"]
    assert not children
    assert any("ECC" in finding["summary"] for finding in findings)
