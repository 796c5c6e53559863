"""The status codes of statuses.toml. Each group is a field, so mypy catches a misspelt one."""

from gpudoctor.data import load_table
from gpudoctor.model.probe import ProbeName
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.value import Value

Codes = dict[str, int]  # by their names in the header


class CudaCodes(Value, frozen=True, kw_only=True):
    source: str
    versions_differ: Codes
    stub: Codes
    no_forward_compatibility: Codes
    fabric_not_ready: Codes
    device_taken: Codes
    after_suspend: Codes
    beside_lost_card: Codes


class NvmlCodes(Value, frozen=True, kw_only=True):
    source: str
    versions_differ: Codes
    failed_to_start: Codes
    mode_prohibited: Codes
    mode_exclusive: Codes
    fabric_joined: Codes


class WindowsCodes(Value, frozen=True, kw_only=True):
    source: str
    disabled: Codes


class StatusTable(Value, frozen=True, kw_only=True):
    cuda: CudaCodes
    nvml: NvmlCodes
    windows: WindowsCodes


_TABLE = load_table("statuses", StatusTable)
CUDA, NVML, WINDOWS = _TABLE.cuda, _TABLE.nvml, _TABLE.windows


def failed_with(snapshot: Snapshot, name: ProbeName, codes: Codes) -> bool:
    """Tell whether an API refused this probe with one of these statuses."""
    probe = snapshot.probe(name)
    return probe is not None and probe.code in codes.values()
