"""Which route wins and why, on replayed machines."""

import numpy
import pytest
from msgspec.structs import replace

from gpudoctor import BadInput
from gpudoctor.discovery.discover import assemble
from gpudoctor.model import codec
from gpudoctor.model.probe import Probe
from gpudoctor.model.vendors import AMD
from tests import machines
from tests.machines import views as v
from tests.machines.invented import H100, LLVMPIPE, XEON, each, node, through_vulkan
from tests.support.command import by
from tests.support.replaying import replay
from tests.support.selecting import ask, measured, refusal, winner

RTX, SECOND, IRIS = "GPU-01000000", "GPU-02000000", "pci-0000:00:02.0"
MIB = 1 << 20
IDLE = {"lost": False, "load_percent": 0, "temperature_celsius": 35, "throttles": []}


def h100s(*states):
    """A node of H100s, GPU-10000000 and so on. A state changes NVML's answer for its card."""
    cards = node(H100, len(states))
    answers = []
    for card, state in zip(cards, states, strict=True):
        health = {key: value for key, value in state.items() if key != "memory_free_bytes"}
        answers.append(v.nvml(card, health=IDLE | health))
        answers[-1] |= {key: state[key] for key in state.keys() - health.keys()}
    alive = [card for card, state in zip(cards, states, strict=True) if not state.get("lost")]
    return v.machine(nvml=answers, cuda=each(v.cuda, *alive), pci=each(v.pci, *cards), cpu=XEON)


def laptop(cuda=200, vulkan=300, iris=50):
    rows = ((RTX, "cuda", cuda), (RTX, "vulkan", vulkan), (IRIS, "vulkan", iris))
    return measured("hybrid-laptop", *((id, api, {"gemv_gbps": rate}) for id, api, rate in rows))


@pytest.mark.parametrize(
    ("passport", "variable", "flag", "backend", "source", "reason"),
    [
        (False, "", None, "cuda", "default", "by the default order"),
        (True, "", None, "vulkan", "passport", "fastest in the passport (matrix-vector 300 GB/s)"),
        (True, "opencl", None, "opencl", "environment", "named by GPUDOCTOR_BACKEND"),
        (True, "opencl", "cuda", "cuda", "flag", "named by --backend"),
    ],
)
def test_precedence(passport, variable, flag, backend, source, reason):
    machine = laptop() if passport else "hybrid-laptop"
    chosen = ask(machine, {"GPUDOCTOR_BACKEND": variable}, backend=flag).selected
    assert (chosen.backend, chosen.source, chosen.reason) == (backend, source, reason)


@pytest.mark.parametrize(
    ("machine", "backends"),
    [
        ("windows", ["cuda", "dx12", "vulkan", "opencl", "gl", "cpu"]),
        ("arc", ["level-zero", "vulkan", "opencl", "gl", "cpu"]),
        ("apple-silicon", ["metal", "opencl", "cpu"]),
        # Every route of the discrete card, then the integrated one's.
        ("radeon-with-igpu", ["hip", "vulkan", "opencl", "gl", "hip", "vulkan", "opencl", "cpu"]),
    ],
)
def test_the_default_order(machine, backends):
    assert [one.backend for one in ask(machine).candidates] == backends


@pytest.mark.parametrize(
    ("name", "machine", "backend"),
    [
        (" VK ", "windows", "vulkan"),
        ("D3D12", "windows", "dx12"),
        ("DirectX 12", "windows", "dx12"),
        ("OpenGL", "windows", "gl"),
        ("gles", "windows", "gl"),
        ("primary", "windows", "dx12"),
        ("all", "windows", "cuda"),
        ("gl, vulkan", "windows", "vulkan"),
        ("mtl", "apple-silicon", "metal"),
        ("ROCm", "radeon-with-igpu", "hip"),
        ("Level Zero", "arc", "level-zero"),
        ("cpu", "arc", "cpu"),
    ],
)
def test_aliases_in_the_flag_and_the_variable(name, machine, backend):
    assert ask(machine, backend=name).selected.backend == backend
    assert ask(machine, {"GPUDOCTOR_BACKEND": name}).selected.backend == backend


def test_the_passport_ranks_within_a_set():
    selection = ask(laptop(cuda=900, iris=400), backend="primary")
    assert winner(selection) == ("vulkan", IRIS)
    assert selection.selected.reason.startswith("named by --backend, then fastest in the passport")


def test_an_unknown_backend_warns_in_the_variable_and_is_an_error_in_the_flag():
    selection = ask(laptop(), {"GPUDOCTOR_BACKEND": "vulcan"})
    assert selection.selected.source == "passport"
    assert "GPUDOCTOR_BACKEND is ignored" in selection.warnings[0]
    with pytest.raises(BadInput, match="did you mean vulkan"):
        ask(laptop(), backend="vulcan")


@pytest.mark.parametrize(
    ("machine", "options", "cause"),
    [
        ("arc", {"backend": "cuda"}, "cuda: libcuda.so.1 not found"),
        ("arc", {"backend": "cuda", "allow_cpu": True}, "cuda: libcuda.so.1 not found"),
        ("arc", {"backend": "metal"}, "metal: not on Linux"),
        ("wsl2", {"backend": "vulkan"}, "vulkan: only software renderers"),
        ("windows", {"backend": "vulkan", "program": "jax"}, "jax can use no backend that"),
        ("apple-silicon", {"program": "cuda"}, "cuda: not on macOS"),
        ("hybrid-laptop", {"device": "4090"}, "--device names no device here"),
        ("hybrid-laptop", {"device": "intel", "backend": "cuda"}, "not named by --backend"),
    ],
)
def test_what_is_forced_is_never_downgraded(machine, options, cause):
    selection = ask(machine, **options)
    assert (selection.selected, selection.env) == (None, {})
    assert cause in selection.failure


def test_a_route_that_failed_in_the_passport_is_never_pinned():
    machine = measured("hybrid-laptop", (RTX, "cuda", "wrong result"))
    assert winner(ask(machine)) == ("vulkan", RTX)
    assert "wrong result" in ask(machine, backend="cuda").failure


def test_the_workload_chooses_the_figure():
    machine = measured(
        "hybrid-laptop",
        (RTX, "cuda", {"gemv_gbps": 200, "dispatch_us": 10}),
        (RTX, "vulkan", {"gemv_gbps": 300, "dispatch_us": 100}),
    )
    assert [winner(ask(machine, workload=w))[0] for w in ("llm", "latency")] == ["vulkan", "cuda"]


def test_a_faster_cpu_is_still_only_the_fallback():
    rows = ((RTX, "vulkan", {"gemv_gbps": 20}), ("cpu", "cpu", {"gemv_gbps": 90}))
    assert winner(ask(measured("hybrid-laptop", *rows))) == ("vulkan", RTX)


def test_each_bad_card_is_refused_for_its_own_reason(tmp_path):
    lost, ecc, full, good = node(H100, 4)
    old = v.Card("AMD Radeon RX 580", AMD, 0x67DF, 8, bus=0x50)
    listings = through_vulkan(old, full, LLVMPIPE)
    listings["vulkan"][0]["access"]["native"] = {"shaderFloat16": False}
    listings["wgpu_vulkan"][0]["access"]["features"] = v.BASIC
    nvml = [
        v.nvml(lost, health={"lost": True}),
        v.nvml(ecc, health=IDLE | {"ecc_uncorrected": 3}),
        v.nvml(full, memory_free_bytes=100 * MIB),
        v.nvml(good, memory_free_bytes=9000 * MIB, health=IDLE | {"load_percent": 99}),
    ]
    machine = v.machine(nvml=nvml, cuda=each(v.cuda, ecc, full, good), **listings, cpu=XEON)
    (tmp_path / "node.json").write_text(codec.to_json(machine))
    arguments = ("select", "--require", "f16")
    answer = replay(*arguments, "--json", snapshot=tmp_path / "node.json")
    selection = answer.json
    assert answer.status == 0
    assert (selection["selected"]["device"][:12], selection["replayed"]) == ("GPU-40000000", True)
    reasons = {(one["device"][:12], one["backend"]): one["reason"] for one in selection["rejected"]}
    assert reasons == {
        ("GPU-10000000", "cuda"): "it has fallen off the bus",
        ("GPU-20000000", "cuda"): "its memory has 3 uncorrectable ECC errors",
        ("GPU-30000000", "cuda"): "it is full: 100 MiB free, under the reserve of 512 MiB",
        ("GPU-30000000", "vulkan"): "it is full: 100 MiB free, under the reserve of 512 MiB",
        ("pci-0000:50:", "hip"): "libamdhip64.so not found",
        ("pci-0000:50:", "vulkan"): "no float16",
        ("llvmpipe", "vulkan"): "a software renderer is not a GPU without --allow-software",
        ("cpu", "cpu"): "a GPU is required; --allow-cpu permits the CPU",
    }
    explained = replay(*arguments, "--explain", snapshot=tmp_path / "node.json").stdout
    assert max(map(len, explained.splitlines())) <= 80
    assert all(reason in " ".join(explained.split()) for reason in reasons.values())
    assert by("backend", selection["candidates"])["cuda"]["reason"] == "not measured, load 99%"


@pytest.mark.parametrize("fault", [{"lost": True}, {"ecc_uncorrected": 1}])
def test_a_hardware_error_is_never_chosen(fault):
    assert not ask(h100s(fault, {}), device=0, reserve="0")
    assert winner(ask(h100s(fault), allow_cpu=True)) == ("cpu", "cpu")


def test_among_twins_the_least_loaded_wins():
    selection = ask(h100s({"load_percent": 90}, {"load_percent": None}, {"load_percent": 15}))
    assert winner(selection) == ("cuda", "GPU-30000000")
    assert selection.selected.reason.endswith("and the least loaded")
    assert winner(ask(h100s({"memory_free_bytes": 2000 * MIB}, {})))[1] == "GPU-20000000"


@pytest.mark.parametrize("throttle", ["hardware-thermal", "no-licence"])
def test_a_slowed_card_goes_last_though_it_looks_idle(throttle):
    slowed = {"throttles": [throttle]}
    assert winner(ask(h100s(slowed, {"load_percent": 60})))[1] == "GPU-20000000"
    assert f"throttled ({throttle})" in ask(h100s(slowed)).warnings[0]


@pytest.mark.parametrize(
    ("options", "device", "reason"),
    [
        ({"min_memory": "12G"}, IRIS, "its memory is 8 GiB, under 12 GiB"),
        ({"min_free": "8 GiB"}, IRIS, "its free memory is 7.5 GiB, under 8 GiB"),
        ({"vendor": "Intel"}, IRIS, "its vendor is NVIDIA"),
        ({"type": "integrated"}, IRIS, "its type is discrete"),
        ({"device": "rpl-p"}, IRIS, "not named by --device"),
        ({"where": lambda d, r: d.unified_memory}, IRIS, "the caller's predicate refuses it"),
        ({"min_compute_units": 36}, RTX, "its number of compute units is unknown"),
        ({"max_temperature": "35C"}, RTX, "its temperature is unknown"),
    ],
)
def test_requirements_filter_and_unknown_meets_none(options, device, reason):
    selection = ask("hybrid-laptop", **options)
    assert winner(selection)[1] == device
    assert refusal(selection, RTX if device == IRIS else IRIS, "vulkan") == reason


def test_limits_on_heat_and_power():
    machine = h100s({"temperature_celsius": 81, "power_watts": 300}, {})
    selection = ask(machine, max_temperature=80, max_power="250 W")
    assert refusal(selection, "GPU-10", "cuda") == (
        "its temperature is 81 C, over 80 C; its power draw is 300 W, over 250 W"
    )
    assert refusal(selection, "GPU-20", "cuda") == "its power draw is unknown"


def test_the_reserve():
    machine = h100s({"memory_free_bytes": 511 * MIB})
    assert "it is full" in ask(machine).failure
    assert ask(h100s({"memory_free_bytes": 512 * MIB}), gpu=True)
    assert ask(h100s({"memory_free_bytes": None}), gpu=True)
    assert ask(machine, {"GPUDOCTOR_RESERVE": "256M"}, gpu=True)
    assert ask(machine, {"GPUDOCTOR_RESERVE": "1G"}, gpu=True, reserve=0)
    assert "GPUDOCTOR_RESERVE is ignored" in ask(machine, {"GPUDOCTOR_RESERVE": "x"}).warnings[0]


@pytest.mark.parametrize(
    ("machine", "options", "reason"),
    [
        ("card-without-driver", {"allow_cpu": True}, "no GPU works (cuda on AD102"),
        ("arc", {"program": "jax"}, "no GPU has a backend that jax can use"),
        ("arc", {"backend": "cuda,cpu"}, "no GPU has a backend that --backend names"),
        ("arc", {"min_memory": "1T", "allow_cpu": True}, "no GPU meets the requirements"),
        ("card-without-driver", {"gpu": True, "allow_cpu": True}, "no GPU meets"),
    ],
)
def test_the_cpu_is_the_fallback_and_says_so(machine, options, reason):
    chosen = ask(machine, **options).selected
    assert chosen.backend == "cpu" and f"the fallback, since {reason}" in chosen.reason


@pytest.mark.parametrize("options", [{"gpu": True}, {"min_memory": "1G"}, {"count": "all"}])
def test_with_a_requirement_there_is_no_fallback(options):
    assert "libcuda.so.1 not found" in ask("card-without-driver", **options).failure


@pytest.mark.parametrize("name", ["1", 1, SECOND, "02000000-0000", "0000:02:00.0"])
def test_ways_to_name_a_twin(name):
    assert winner(ask("twin-cards", device=name)) == ("cuda", SECOND)


def test_an_ambiguous_name_lists_its_matches():
    with pytest.raises(BadInput, match=f"matches 2 devices: 0: .*{RTX}.*, 1: .*{SECOND}"):
        ask("twin-cards", device="4090")
    assert len(ask("twin-cards", device="4090", count="all").devices) == 2


def test_a_count_is_of_one_vendor_and_backend():
    assert len(ask("eight-gpus-one-lost", count="all").devices) == 7
    assert "only 7 of this vendor" in ask("eight-gpus-one-lost", count=8).failure
    assert not ask("hybrid-laptop", count=2)
    pair = ask(h100s({"load_percent": 90}, {}, {"load_percent": 20}), count=2)
    mask = pair.env["CUDA_VISIBLE_DEVICES"].split(",")
    assert [entry[:12] for entry in mask] == ["GPU-20000000", "GPU-30000000"]


def test_a_slurm_job_is_offered_only_its_own_card():
    selection = ask("slurm-mask", count="all")
    assert [one.device[:12] for one in selection.devices] == ["GPU-30000000"]
    assert refusal(selection, "GPU-10", "vulkan") == "hidden by CUDA_VISIBLE_DEVICES=2"
    assert "hidden by CUDA_VISIBLE_DEVICES=2" in ask("slurm-mask", device=0).failure
    assert winner(ask("slurm-mask", device="A100"))[1] == "GPU-30000000"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_free": "8"}, "--min-free: '8' needs a unit"),
        ({"min_memory": "-1G"}, "--min-memory: '-1G' is not a size"),
        ({"count": 0}, "--count takes a whole number from 1, or all"),
        ({"max_power": float("nan")}, "--max-power takes a number"),
        ({"device": ""}, "--device is empty"),
        ({"backend": ""}, "unknown backend"),
        ({"vendor": "nvida"}, "did you mean nvidia"),
        ({"require": "f17"}, "did you mean f16"),
        ({"profile": "nothing"}, "unknown profile"),
        ({"program": "pytroch"}, "did you mean pytorch"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(BadInput, match=message):
        ask("arc", **options)


@pytest.mark.parametrize("name", machines.NAMES)
def test_every_route_is_ranked_or_refused(name):
    selection = ask(name)
    told = [(one.device, one.backend) for one in (*selection.candidates, *selection.rejected)]
    assert sorted(told) == sorted((d.id, r.backend) for d, r in machines.load(name).routes())


def crashed(name, probe):
    snapshot = machines.load(name)
    broken = Probe(name=probe, outcome="crashed", message="crashed (SIGSEGV)")
    probes = [broken if one.name == probe else one for one in snapshot.probes]
    return assemble(probes, snapshot.environment, snapshot.platform)


def test_a_crash_that_may_hide_a_gpu_is_named():
    machine = crashed("card-without-driver", "opencl")
    assert "opencl: crashed (SIGSEGV)" in ask(machine, allow_cpu=True).selected.reason
    assert "opencl: crashed (SIGSEGV)" in ask(machine, gpu=True).failure


def test_a_choice_without_nvml_says_that_health_is_unknown():
    (warning,) = ask(crashed("h100", "nvml")).warnings
    assert "health is not checked" in warning and "SIGSEGV" in warning


def test_a_refusal_tells_twins_apart():
    failure = ask("slurm-mask", min_free="1T").failure
    assert "GPU 2 (0000:30:00.0): its free" in failure and "GPUs 0, 1 and 3: hidden" in failure


def test_a_refusal_speaks_of_the_type_that_was_asked_for():
    assert "--allow-software" in ask("hybrid-laptop", type="software").failure


def test_an_unmeasured_card_that_may_be_faster_is_named():
    only_the_lesser = measured("hybrid-laptop", ("pci-", "vulkan", {"gemv_gbps": 40}))
    assert winner(ask(only_the_lesser, program="wgpu")) == ("vulkan", RTX)
    alike = [
        replace(one, type="discrete") if one.is_gpu else one for one in only_the_lesser.devices
    ]
    (warning,) = ask(replace(only_the_lesser, devices=tuple(alike)), program="wgpu").warnings
    assert "RTX 4070 Laptop GPU may be faster" in warning
    assert not ask(measured("hybrid-laptop", ("GPU-", "cuda", {"gemv_gbps": 240}))).warnings


def test_numbers_from_python_are_taken_as_numbers():
    assert not ask("hybrid-laptop", device=numpy.int64(0), type="integrated")
    assert winner(ask("hybrid-laptop", vendor=0x8086))[1] == "pci-0000:00:02.0"
    assert ask("hybrid-laptop", vendor="Intel(R) Corporation").selected.backend == "vulkan"


def test_a_near_miss_among_few_names_lists_them_too():
    with pytest.raises(BadInput, match="use discrete, integrated"):
        ask("h100", type="gpu")


def test_apple_silicon_has_the_systems_free_memory_up_to_its_working_set():
    assert ask("apple-silicon", min_free="20G").selected.backend == "metal"
    assert "its free memory is 21 GiB" in ask("apple-silicon", min_free="22G").failure
