"""A GPU with little or no memory left, and who has it."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import hardware
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.holders import Holder
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.holders import holders_of, who_holds
from gpudoctor.occupancy.memory import is_full
from gpudoctor.occupancy.use import is_in_use, is_left_alone


@check("gpu-memory-full", "routes", "A GPU has too little free memory for a program to start.")
def gpu_memory_full(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in snapshot.gpus:
        if not route_status.is_out_of_memory(snapshot, gpu) or gpu.masked_by or gpu.slice_count:
            continue
        free, total = (format_size(n or 0) for n in (gpu.memory_free_bytes, gpu.memory_total_bytes))
        # Someone's job is no fault, until the user asks why they cannot have the card too.
        a_job = is_in_use(gpu) and not (snapshot.goal.program or snapshot.goal.devices)
        trials = [trial for trial in snapshot.trials if trial.device == gpu.id]
        failed = [trial for trial in trials if trial.outcome != "ok"]
        card = system_facts.title(snapshot, gpu)
        yield Finding(
            severity="info" if a_job else "warning",
            summary=f"the memory of {card} is full: {free} of {total} is free",
            evidence=who_holds(snapshot, gpu),
            details=tuple(f"{trial.backend}: {trial.message}" for trial in failed),
            fix=hardware.free_memory(
                snapshot, None if a_job else _own_pid(holders_of(snapshot, gpu))
            ),
            scope=Scope(devices=(gpu.id,)),
        )


@check("gpu-in-use", "routes", "Another program uses a GPU, and leaves no room to test it.")
def gpu_in_use(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in snapshot.gpus:
        usable = any(route.usable() for route in gpu.routes)
        if usable and is_left_alone(snapshot, gpu) and not is_full(gpu):
            yield Finding(
                severity="info",
                summary=f"{system_facts.title(snapshot, gpu)} is in use, so it was not tested",
                evidence=(*who_holds(snapshot, gpu), "It is judged by its sensors alone."),
                fix=Fix(text="`--device` tests a card anyway, and may run its job out of memory."),
                scope=system_facts.about(gpu),
            )


def _own_pid(holders: list[Holder]) -> int | None:
    """Give the id of the process that holds the memory, if it is known and is the user's own."""
    visible = [holder for holder in holders if holder.visible]
    if not visible or not visible[0].own:
        return None
    largest = holders[0].visible and holders[0].memory_bytes
    # In a container: one holder under the host's id, and one process here with the GPU open.
    alone = len(visible) == 1 and len(holders) <= 2
    return visible[0].pid if largest or alone else None
