"""Import each installed GPU extension, in a child of its own."""

import re

from gpudoctor.doctor.collect.exercises import Exercise
from gpudoctor.doctor.queries.frameworks import extensions
from gpudoctor.doctor.queries.frameworks.frameworks import api_of
from gpudoctor.doctor.queries.words import counted
from gpudoctor.model.python import Extension, Extensions
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.extensions import table

MOST = 12  # each imports its framework again, which takes seconds and half a gigabyte
SPARES = 3  # children that import torch before it is known which extensions there are
# A file for each release of CUDA or ROCm, as in bitsandbytes, among which its import chooses.
VARIANT = re.compile(r"_(cuda|rocm)\d+(_nocublaslt)?\.so$")


def plan(snapshot: Snapshot) -> list[Exercise]:
    program, facts = snapshot.goal.program, snapshot.facts(Extensions)
    if not program or not facts:
        return []
    own = extensions.of_program(snapshot)
    # If there are too many, those that most often break come first.
    found = sorted(
        extensions.of_concern(snapshot),
        key=lambda found: (found != own, not any(file.torch for file in found.files)),
    )
    by_step = {extensions.step_name(extension): extension for extension in found}
    imports = [_import(snapshot, program, found, found == own) for found in by_step.values()]
    left = f"only {MOST} extensions are imported"
    imports[MOST:] = [exercise._replace(not_tested=left) for exercise in imports[MOST:]]
    if facts.unread:
        slow = f"the disk was too slow to read {counted(facts.unread, 'compiled package')}"
        imports.append(Exercise(program, "other extensions", "python.importing", not_tested=slow))
    return imports


def spares_for(program: str | None) -> list[Exercise]:
    """List imports to begin at once. torchvision's takes as long as torch's, on top of that."""
    spare = Exercise("torch", "spare", "python.importing", {"module": "torch"}, users_python=True)
    return [spare._replace(name=f"spare {place}") for place in range(SPARES) if program == "torch"]


def suits_a_spare(exercise: Exercise) -> bool:
    """A spare has imported torch, with the GPUs hidden."""
    return exercise.arguments.get("framework") == "torch" and not exercise.computes


def _import(snapshot: Snapshot, program: str, extension: Extension, is_program: bool) -> Exercise:
    framework = extensions.framework_of(snapshot, extension)
    apis = {api_of(gpu) for gpu in snapshot.gpus}
    # Code for a GPU that this machine lacks need not load.
    files = [file for file in extension.files if file.torch or file.api in apis]
    sees_gpu = any(VARIANT.search(file.path) for file in files)
    required = extension.requires or extension.name in table().packages
    # A package that only can work with torch, as Open3D can, loads that part on demand.
    forced = [file.path for file in files if file.torch and required]
    # One that has not been built with a GPU backend says so too, should its files mislead.
    question = "llama_supports_gpu_offload" if extension.module == "llama_cpp" else None
    return Exercise(
        program,
        extensions.step_name(extension),
        "python.importing",
        {
            "module": extension.module,
            "framework": framework and framework.name,
            "files": [file.path for file in files],
            "forced": forced,
            "late": {
                file.path: list(file.late) for file in files if file.late and file.api in apis
            },
            "finds_wheels": extension.finds_wheels,
            "sees_gpu": sees_gpu,
            "question": question if extension.api == "cpu" else None,
        },
        affects=None if is_program else extension.name,
        users_python=True,
        computes=sees_gpu,
    )
