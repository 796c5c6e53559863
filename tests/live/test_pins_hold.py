"""llama.cpp, ollama and a Rust wgpu program do real work under each of their pins.

The Vulkan devices are all lavapipe, behind drivers of ours. Each says when a program opens it,
so no program's own word is taken for where it computes.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.command import COMMAND, Cli, require, software_only
from tests.support.doubles import build, c_string
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import loaders
from tests.support.tiny_model import tiny_model

pytestmark = pytest.mark.heavy

# wonnx runs an ONNX graph through Rust's wgpu, and takes its adapter from wgpu's variables.
WONNX = """import wonnx
from onnx import TensorProto, helper
x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2]) for name in "xy")
graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
print(wonnx.Session.from_bytes(model.SerializeToString()).run({"x": [-1.0, 2.0]})["y"])"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pins")


def machine(folder, llvm="15.0.6"):
    """The loader lists Alpha, then Beta, which is integrated, then llvmpipe."""

    def card(name, number, **facts):
        said = f'fputs("opened {name}\\n", stderr)'
        facts |= {"device": number, "uuid_byte": number, "on_device": said}
        return vulkan_driver(folder / llvm / name, f"{name} (LLVM {llvm})", **facts)

    others = card("Beta", 2, kind="INTEGRATED_GPU"), card("llvmpipe", 3, kind="CPU")
    drivers = only(*others, card("Alpha", 1))
    return Cli(software_only(folder) | drivers | loaders("vulkan", "gl"))


def opened(done):
    return set(re.findall(r"opened (\w+)", done.stderr))


def installed(folder, program, package):
    """The copy on PATH, or else conda-forge's, whose llama.cpp for the CPU has Vulkan too."""
    if found := shutil.which(program):
        return Path(found).resolve()
    prefix = folder / package.partition("=")[0]
    if not prefix.exists():
        create = [require("micromamba"), "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*create, package], check=True)
    return prefix / "bin" / program


@pytest.mark.parametrize(
    ("program", "arguments"),
    [("llama-bench", "-p 0 -r 1"), ("llama-completion", "-p Hi -no-cnv")],
)
@pytest.mark.parametrize(
    ("flags", "devices", "weights"),
    [
        ("", {"Alpha"}, "Vulkan0"),
        ("--device Beta", {"Beta"}, "Vulkan0"),
        ("--device Beta --backend vulkan", {"Beta"}, "Vulkan0"),
        ("--allow-software --type software", {"llvmpipe"}, "Vulkan0"),
        ("--backend cpu", set(), "CPU_Mapped"),
    ],
)
def test_llama_cpp(folder, program, arguments, flags, devices, weights):
    command = [installed(folder, program, "llama.cpp=9222=cpu*"), *arguments.split()]
    command += ["-m", tiny_model(folder / "tiny.gguf"), "-n", "2", "-t", "1", "-v"]
    quiet = {"stdin": subprocess.DEVNULL, "errors": "replace"}
    done = machine(folder)("select", *flags.split(), "--", *command, **quiet)
    assert opened(done) == devices
    assert re.findall(r"(\w+) model buffer size", done.stderr)[-1] == weights


@pytest.fixture(scope="module")
def with_wonnx(folder):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", folder / "wonnx"]
    subprocess.run([*pip, "wonnx==0.5.1", "onnx"], check=True)
    return ["env", f"PYTHONPATH={folder / 'wonnx'}", sys.executable, "-c", WONNX]


@pytest.mark.parametrize(
    ("flags", "unread", "devices"),
    [
        ("", "", {"Alpha"}),
        ("--for wgpu --device Beta", "", {"Beta"}),
        ("--for wgpu --device Alpha", "WGPU_ADAPTER_NAME", {"Alpha"}),
        ("--for wgpu --device Beta", "WGPU_ADAPTER_NAME", {"Beta"}),
        ("--for wgpu --allow-software --type software --backend vulkan", "", {"llvmpipe"}),
        ("--for wgpu --allow-software --backend gl", "", set()),
    ],
)
def test_a_rust_wgpu_program(folder, with_wonnx, flags, unread, devices):
    """`unread` is taken away again, to stand for the many programs that do not read it."""
    unset = ["env", "-u", unread] if unread else []
    done = machine(folder)("select", *flags.split(), "--", *unset, *with_wonnx)
    assert (done.stdout, opened(done)) == ("[0.0, 2.0]\n", devices)


def test_a_rust_wgpu_programs_saved_pin_survives_a_driver_update(folder, with_wonnx):
    pin = machine(folder).json("select", "--for", "wgpu", "--device", "Beta")["env"]
    env = machine(folder, llvm="19.1.7").environment(pin | {"WGPU_POWER_PREF": "high"})
    done = subprocess.run(with_wonnx, env=env, capture_output=True, text=True)
    assert (done.stdout, opened(done)) == ("[0.0, 2.0]\n", {"Beta"}), done.stderr


@pytest.mark.parametrize(
    ("flags", "masks"), [("", {"0"}), ("--device Beta", {"1"}), ("--backend cpu", set())]
)
def test_ollama(folder, tmp_path, flags, masks):
    """conda-forge's build lacks Vulkan, so a stand-in for that backend says what reaches it."""
    original = installed(folder, "ollama", "ollama=0.24.0=cpu*")
    (tmp_path / "bin").mkdir()
    ollama = shutil.copy(original, tmp_path / "bin")
    shutil.copytree(original.parents[1] / "lib/ollama", tmp_path / "lib/ollama")
    log = tmp_path / "masks"
    log.touch()
    backend = tmp_path / "lib/ollama/vulkan/libggml-vulkan.so"
    build("ggml_backend.c", backend, LOG=c_string(str(log)))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    own = {"HOME": tmp_path, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_MODELS": None}
    own["OLLAMA_VULKAN"] = "0" if masks else "1"  # left alone, this would send it elsewhere
    env = machine(folder).environment(own | {"LD_LIBRARY_PATH": original.parents[1] / "lib"})
    (tmp_path / "Modelfile").write_text(f"FROM {tiny_model(tmp_path / 'tiny.gguf')}\n")
    serve = [*COMMAND, "select", *flags.split(), "--", ollama, "serve"]
    with subprocess.Popen(serve, env=env) as server:
        try:
            answer_of(server, address, "version")
            subprocess.run([ollama, "create", "tiny"], env=env, cwd=tmp_path, check=True)
            options = {"num_predict": 2, "num_thread": 1, "seed": 1}
            request = {"model": "tiny", "prompt": "Hi", "stream": False, "options": options}
            assert answer_of(server, address, "generate", request)["done"]
        finally:
            server.terminate()
    assert set(log.read_text().split()) == masks


def answer_of(server, address, question, body=None):
    """Ask our own server, once it listens."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while server.poll() is None:
        with suppress(ConnectionRefusedError):
            host, port = address.split(":")
            socket.create_connection((host, int(port))).close()
            data = body and json.dumps(body).encode()
            with direct.open(f"http://{address}/api/{question}", data, timeout=120) as answer:
                return json.load(answer)
        time.sleep(0.2)
    pytest.fail("ollama ended")
