"""`stress` on lavapipe and PoCL, with faults planted. The GPUs are invented, and really compute."""

import json
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.command import COMMAND
from tests.support.doubles.nvidia import address, card, nvidia
from tests.support.doubles.sysroot import sysroot
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import MIB, loaders
from tests.support.schemas import validate
from tests.support.stress_faults import ADDRESS_LINE, BIT, FAULT, FOLDER, WORD, planted
from tests.support.tiers import thorough

BRIEF = ("--duration", "0.2s", "--memory", "12M")
UUID = "GPU-11111111-1111-1111-1111-111111111111"  # of the Vulkan double


@pytest.fixture
def with_fault(inline_cli, tmp_path):
    def run(fault, *flags, backend="opencl", env=None, status=1):
        software = [] if env else ["--allow-software"]
        env = {FAULT: fault, FOLDER: tmp_path, **(env or loaders(backend))}
        with planted():
            report = inline_cli.json("stress", *BRIEF, *software, *flags, env=env, status=status)
        validate(report, "stress")
        return report["devices"]

    return run


@pytest.fixture
def sensed(tmp_path):
    """A card with NVML's sensors, which computes through lavapipe. It shuts down at 92 degrees."""
    given = card(uuid=UUID, temperature_other=92)
    driver = vulkan_driver(tmp_path, given["name"], vendor=0x10DE, device=given["device_id"])
    log = sysroot(tmp_path / "root", {"/dev/kmsg": f"3,1,1,-;{xid(48)}"})  # from before the test
    return nvidia(tmp_path, [given], libraries=["nvml"]) | only(driver) | loaders("vulkan") | log


def xid(number, index=0):
    return f"NVRM: Xid (PCI:{address(index)[:-2]}): {number}, pid=1, name=x, a fault"


@pytest.mark.thorough
def test_ten_seconds_on_lavapipe_really_compute_and_pass(lean_cli):
    flags = ["--allow-software", "--backend", "vulkan", "--duration", "10s", "--memory", "512M"]
    (result,) = lean_cli.json("stress", *flags, env=loaders("vulkan"))["devices"]
    assert (result["backend"], result["verdict"], result["errors"]) == ("vulkan", "pass", 0)
    assert result["memory_tested_bytes"] == 512 * MIB
    assert result["work"]["memory_passes"] >= 5
    assert result["work"]["gflops"]["fp32"] > 0


@pytest.mark.parametrize("backend", ["vulkan", thorough("opencl")])
def test_one_flipped_bit_fails_with_its_address(with_fault, backend):
    (result,) = with_fault("flipped_bit", backend=backend)
    assert (result["verdict"], result["errors"]) == ("fail", 1)
    assert result["reason"] == f"1 word of its memory read back wrong once it was hot, in bit {BIT}"
    (word,) = result["work"]["wrong_words"]
    assert (word["address"], word["expected"] ^ word["found"]) == (4 * WORD, 1 << BIT)


@pytest.mark.thorough
def test_a_stuck_address_line_fails_and_is_named(with_fault):
    (result,) = with_fault("stuck_address_line")
    assert (result["verdict"], result["errors"]) == ("fail", 8 * MIB // 4 // 2)
    assert "address line" in result["reason"]
    word = result["work"]["wrong_words"][0]
    assert abs(word["address"] - word["belongs_at"]) == ADDRESS_LINE


@pytest.mark.parametrize("backend", ["vulkan", "opencl"])
@pytest.mark.thorough
def test_one_wrong_product_in_over_a_million_fails(with_fault, backend):
    (result,) = with_fault("wrong_product fp32", backend=backend)
    assert (result["verdict"], result["reason"]) == ("fail", "it got 1 fp32 result wrong")


@pytest.mark.thorough
def test_the_same_mistake_in_our_kernel_does_not_condemn_the_card(with_fault):
    (result,) = with_fault("wrong_kernel")
    assert (result["verdict"], result["errors"]) == ("not-tested", 0)
    assert "the same wrong results twice" in result["reason"]


@pytest.mark.thorough
def test_a_hang_is_the_cards_failure_and_not_ours(with_fault):
    (result,) = with_fault("hang", "--timeout", "8")
    assert result["verdict"] == "fail"
    assert result["reason"] == "it hung for over 8 s in the arithmetic phase"


@pytest.mark.thorough
def test_a_card_that_drops_off_fails(with_fault):
    (result,) = with_fault("drop_off")
    assert result["verdict"] == "fail"
    assert "CUDA_ERROR_LAUNCH_FAILED" in result["reason"]


@pytest.mark.parametrize("phase", ["arithmetic", "hot memory"])
@pytest.mark.thorough
def test_a_card_that_silently_stops_computing_fails(with_fault, phase):
    (result,) = with_fault(f"idle {phase}")
    assert result["verdict"] == "fail"
    assert "no longer runs its kernels" in result["reason"]


@pytest.mark.thorough
def test_a_slow_twin_gets_a_warning(with_fault, tmp_path):
    drivers = [vulkan_driver(tmp_path / str(byte), uuid_byte=byte) for byte in (0x11, 0x22)]
    env = only(*drivers) | loaders("vulkan")
    results = with_fault("slow 22", "--device", "0,1", env=env, status=0)
    sound, slow = sorted(results, key=lambda result: result["device"])
    assert (sound["verdict"], slow["verdict"]) == ("pass", "warn")
    assert "slower than its twin's" in slow["reason"]


@pytest.mark.parametrize(
    ("setting", "verdict", "reason"),
    [
        ("temperature=89", "fail", "it overheated: it reached 89 C"),
        ("ecc_uncorrected=2", "fail", "2 uncorrectable ECC errors"),
    ],
)
@pytest.mark.thorough
def test_a_sensor_ends_a_long_run(with_fault, sensed, setting, verdict, reason):
    (result,) = with_fault(f"sensor {setting}", "--duration", "5m", env=sensed)
    assert result["verdict"] == verdict
    assert reason in result["reason"]
    assert result["work"]["phase"] == "memory"


@pytest.mark.parametrize(("index", "verdict"), [(0, "fail"), (1, "pass")])
@pytest.mark.thorough
def test_only_a_new_xid_of_this_card_counts(with_fault, sensed, index, verdict):
    (result,) = with_fault(f"logged {xid(79, index)}", env=sensed, status=None)
    assert result["verdict"] == verdict
    assert ("Xid 79" in result["reason"]) == (verdict == "fail")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("fault", "verdict", "errors"),
    [("", "pass", 0), ("flipped_bit", "fail", 1), ("wrong_product tensor", "fail", 8)],
)
def test_the_cuda_engine_from_end_to_end(with_fault, tmp_path, fault, verdict, errors):
    env = nvidia(tmp_path, [card()])
    (result,) = with_fault(f"interpreted;{fault}", env=env, status=None)
    assert (result["backend"], result["verdict"], result["errors"]) == ("cuda", verdict, errors)
    assert set(result["work"]["gflops"]) == {"fp32", "tensor"}


@pytest.mark.thorough
@pytest.mark.parametrize(("status", "verdict"), [("hang", "fail"), (46, "not-tested")])
def test_a_card_that_does_not_open(inline_cli, tmp_path, status, verdict):
    env = nvidia(tmp_path, [card()], cuda_context=status)
    (result,) = inline_cli.json("stress", "--timeout", "4", env=env, status=1)["devices"]
    assert result["verdict"] == verdict


@pytest.mark.thorough
def test_a_job_that_no_list_of_processes_shows_keeps_its_card(inline_cli, tmp_path):
    sizes = {"memory_free": 75 << 30, "memory_reserved": 1 << 30}
    env = nvidia(tmp_path, [card(graphics_processes="", **sizes)])
    done = inline_cli("stress", "--format", "line", env=env, status=1)
    assert "another program holds 4 GiB of its memory" in done.stdout
    assert "stress_card" not in done.calls


@pytest.mark.thorough
def test_a_card_without_sensors_gets_no_load_unless_named(inline_cli, vulkan_gpu):
    done = inline_cli("stress", "--format", "line", env=vulkan_gpu, status=1)
    assert done.stdout.startswith("not-tested: GPU 0 (Test GPU): ")
    assert "--device 0" in done.stdout
    assert "stress_card" not in done.calls


@pytest.mark.thorough
def test_no_gpu_is_no_pass_and_replaces_an_earlier_one(inline_cli, tmp_path):
    file = tmp_path / "stress.prom"
    file.write_text("gpudoctor_stress_passed 1\n")
    inline_cli("stress", "--format", "prometheus", "--output", file, status=1)
    assert "gpudoctor_stress_passed 0\n" in file.read_text()


def test_an_output_that_cannot_be_written_is_refused_before_any_load(inline_cli, tmp_path):
    done = inline_cli("stress", "--output", tmp_path / "missing" / "stress.json", status=2)
    assert (done.stdout, "cannot write" in done.stderr) == ("", True)


@pytest.mark.thorough
def test_its_card_is_claimed_and_is_given_up_to_a_job_that_claims_it_too(lean_cli, sensed):
    words = [*COMMAND, "stress", "--duration", "5m", "--memory", "400M", "--json"]
    env = lean_cli.environment(sensed)
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            worker_of(process)
            refused = lean_cli("select", "--exclusive", "--", "true", env=sensed, status=1)
            assert f"(pid {process.pid}, of " in refused.stderr
            job = ("tail", "-f", "/dev/null", "-s", "0.1", f"--pid={process.pid}")
            with subprocess.Popen([*COMMAND, "select", "--", *job], env=env):
                try:
                    (result,) = json.loads(process.communicate(timeout=60)[0])["devices"]
                finally:
                    process.kill()
                    process.wait()
        finally:
            process.kill()
    assert result["verdict"] == "not-tested"
    assert result["reason"].startswith("it was claimed by ")


def worker_of(process):
    """Wait until the worker has all its memory."""
    while process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            try:
                if child.name() == "stress_card" and child.memory_info().rss > 400 * MIB:
                    return child
            except psutil.NoSuchProcess:
                continue
        time.sleep(0.1)
    pytest.fail(process.communicate()[0])


@pytest.mark.thorough
def test_ctrl_c_ends_the_worker_and_still_reports(lean_cli):
    words = [*COMMAND, "stress", "--allow-software", "--memory", "400M", "--json"]
    env = lean_cli.environment(loaders("opencl"))
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE, text=True) as process:
        worker = worker_of(process)
        process.send_signal(signal.SIGINT)
        worker.wait(30)
        process.send_signal(signal.SIGINT)  # from an impatient user, or a wrapper such as uv
        report = json.loads(process.communicate()[0])
    assert process.returncode == 130
    assert (report["interrupted"], report["devices"][0]["verdict"]) == (True, "not-tested")
