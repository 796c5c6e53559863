"""The table of published builds, and which GPUs a build's code runs on."""

import re
from collections.abc import Sequence

from gpudoctor.data import load_table
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.value import Value


class Cuda(Value, frozen=True, kw_only=True):
    major: int
    driver: int  # the first branch that runs it
    oldest: int  # compute capability


class OldCudnn(Value, frozen=True, kw_only=True):
    """The cuDNN that cards below a compute capability need."""

    below: int
    versions: str


class Wheel(Value, frozen=True, kw_only=True):
    api: Backend
    cuda: int | None = None
    package: str
    plugin: str | None = None  # what gives the plain package its GPU code
    index: str | None = None
    releases: tuple[str, str]
    gaps: tuple[str, ...] = ()
    otherwise: str = ""
    python: tuple[str, ...] = ("3.9",)
    platforms: tuple[str, ...] = ("linux",)
    oldest: int = 0  # where it asks more than its CUDA does
    targets: dict[str, tuple[str, ...]]
    whole_families: bool = False
    integrated_name: str | None = None


class Publisher(Value, frozen=True, kw_only=True):
    source: str
    manual: str
    replaces: str  # a pattern for the distributions that must go before another build comes
    conda: str  # conda-forge's CUDA build
    after_pip: str | None = None  # what the user must do once pip has installed it
    takes_any_cudnn: bool = False  # it does not pin cuDNN, so an installer takes the newest
    companions: dict[str, dict[str, str]] = {}  # by name, the release that goes with each of its
    builds: tuple[Wheel, ...]


class Table(Value, frozen=True, kw_only=True):
    source: str
    tegra: tuple[str, ...]
    tegra_apart_until: str
    shared_folder: str
    old_cudnn: OldCudnn
    cuda: tuple[Cuda, ...]
    frameworks: dict[str, Publisher]


TABLE = load_table("wheels", Table)
CUDA: dict[int | None, Cuda] = {cuda.major: cuda for cuda in TABLE.cuda}


def major(version: str | None) -> int | None:
    return next(iter(release(version)), None)


def within(version: str | None, first: str, last: str = "999") -> bool:
    """Tell whether a version is in a range. 2.14.1 is within one that ends at 2.14."""
    ours, end = release(version), release(last)
    return release(first) <= ours and ours[: len(end)] <= end


def is_new_cudnn(version: str) -> bool:
    """Tell whether this cuDNN is past the last one that runs on the oldest cards."""
    return release(version) >= release(TABLE.old_cudnn.versions.removeprefix("<"))


def runs_on(wheel: Wheel, processor: str, gpu: Device) -> bool:
    """Tell whether a published build for this processor has code for the GPU."""
    targets, chip = wheel.targets[processor], gpu.compute_class
    if wheel.whole_families:
        return any((chip or "")[:-1] == target[:-1] for target in targets)
    if wheel.integrated_name:
        return gpu.type == "discrete" or wheel.integrated_name in gpu.name
    return chip not in TABLE.tegra and not lacks_code(chip, targets, wheel.cuda, wheel.oldest)


def lacks_code(gpu: str | None, targets: Sequence[str], cuda: int | None, oldest: int = 0) -> bool:
    """Tell whether a CUDA build is known not to run on `gpu`, such as sm_86."""
    capability = re.fullmatch(r"sm_(\d{2,3})", gpu or "")
    if not capability or gpu in TABLE.tegra:
        return False
    if targets:
        return not any(_runs(target, int(capability[1])) for target in targets)
    return int(capability[1]) < max(oldest, CUDA[cuda].oldest if cuda in CUDA else 0)


def lacks_tegra_code(gpu: str | None, targets: Sequence[str], cuda: str | None) -> bool:
    """Tell whether a build has neither a Jetson's own machine code nor PTX that suits it."""
    if not (gpu and gpu in TABLE.tegra and targets and cuda):
        return False
    portable = (target for target in targets if not target.startswith("sm_"))
    runs = gpu in targets or any(_runs(target, int(gpu[3:])) for target in portable)
    return not runs and within(cuda, "0", TABLE.tegra_apart_until)


def _runs(target: str, gpu: int) -> bool:
    """Tell whether code for this target runs on a GPU of this compute capability.

    Machine code runs on later minors of its major, and PTX on everything later. Code that ends in
    `a` is for one chip alone, and in `f` for one major.
    """
    parts = re.fullmatch(r"(sm|compute)_(\d{2,3})([af]?)", target)
    if not parts:
        return True  # a kind that is newer than we are
    kind, built, suffix = parts[1], int(parts[2]), parts[3]
    if suffix == "a":
        return built == gpu
    portable = kind == "compute" and not suffix
    return built <= gpu and (portable or built // 10 == gpu // 10)
