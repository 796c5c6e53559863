"""What to tell the user when no check and no experiment found the cause."""

from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.words import counted
from gpudoctor.model.backends import Backend
from gpudoctor.model.experiment import CONTROL
from gpudoctor.model.finding import Fix
from gpudoctor.model.snapshot import Snapshot

ASK = "To ask for help, make a report with `--format markdown`."


def no_cause(snapshot: Snapshot, backend: Backend | None = None) -> Fix:
    if proof.worked_unchanged(snapshot, backend):
        seen = "It then worked with nothing changed, so the fault comes and goes."
        return Fix(next=f"{seen} If it returns, read the kernel's log.")
    experiments = proof.tried(snapshot, backend=backend)
    count = sum(experiment.change.kind != CONTROL for experiment in experiments)
    tried = f" in {counted(count, 'experiment')}" if count else ""
    return Fix(next=f"No cause was found{tried}. {ASK}")


def leave_out_gl(snapshot: Snapshot) -> Fix:
    """Keep wgpu off a GL that crashes. It starts every backend, so Vulkan programs crash too."""
    passing = proof.worked_unchanged(snapshot, "gl")
    if passing or snapshot.platform != "linux" or not route_status.listed(snapshot, "vulkan"):
        return no_cause(snapshot, "gl")
    text = (
        "No cause was found. Leave GL out of wgpu's backends: in Python with "
        'set_instance_extras(backends=["Vulkan"]), and in Rust programs with this.'
    )
    return remedies.fix(snapshot, text, env={"WGPU_BACKEND": "vulkan"})
