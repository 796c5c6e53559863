"""Find, diagnose, measure and pin GPUs, for every vendor and backend.

Importing this starts nothing and loads nothing: each name is imported when it is first used.
"""

__version__ = "0.2.0"

__all__ = [
    "AdapterAdvice",
    "BadInput",
    "Capabilities",
    "Device",
    "Diagnosis",
    "Error",
    "Finding",
    "NoMatch",
    "PassportReport",
    "Route",
    "Selection",
    "Snapshot",
    "caps",
    "diagnose",
    "discover",
    "measure_passport",
    "read_passport",
    "read_snapshot",
    "select",
    "to_json",
    "wgpu_adapter",
]

TYPE_CHECKING = False  # type checkers take it as true, and `typing` is slow to import
if TYPE_CHECKING:
    from gpudoctor.api import (
        AdapterAdvice,
        BadInput,
        Capabilities,
        Device,
        Diagnosis,
        Error,
        Finding,
        NoMatch,
        PassportReport,
        Route,
        Selection,
        Snapshot,
        caps,
        diagnose,
        discover,
        measure_passport,
        read_passport,
        read_snapshot,
        select,
        to_json,
        wgpu_adapter,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'gpudoctor' has no attribute {name!r}")
        import gpudoctor.api

        return getattr(gpudoctor.api, name)

    def __dir__():
        return [*__all__, "__version__"]
