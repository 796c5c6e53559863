"""What to do about a fault in the kernel's log."""

from gpudoctor.doctor.fixes import hardware, kernel_modules
from gpudoctor.doctor.fixes.host import on_host
from gpudoctor.doctor.queries.hardware.kernel_events import Event, History
from gpudoctor.doctor.queries.programs import pasted
from gpudoctor.model.finding import Fix
from gpudoctor.model.snapshot import Snapshot

PROGRAM = (
    "Look for the bug in the program or its libraries. Suspect the driver or the card only if "
    "several sound programs fault too."
)
HANG = (
    "If one program brings it on, suspect that program, or split its long GPU work. If several do, "
    "take off any overclock, try a newer driver and firmware, and check power and heat."
)
RECOVERIES = {"reboot": "Reboot the machine.", "reset": "Stop its work and reset it, or reboot."}


def fix(snapshot: Snapshot, history: History, events: list[Event], advice: str = "") -> Fix:
    """Give the strongest recovery that the events ask for, and the advice that goes with it."""
    rows = [event.message for event in events if event.message]
    rows.sort(key=lambda row: row.recovery != "reboot")
    text = next((row.fix for row in rows if row.fix), advice)
    asked = {event.message.recovery for event in events if event.message and not event.restarted}
    recovery = next((name for name in RECOVERIES if name in asked), None)
    if recovery == "reset" and history.gpu:
        return hardware.reset(snapshot, history.gpu, text)
    text = f"{RECOVERIES[recovery]} {text}".strip() if recovery else text
    if pasted.foreign(snapshot) or not text or (advice and not recovery):
        return Fix(text=text)
    if rows[0].install:
        return kernel_modules.install_firmware(snapshot, text, rows[0].install)
    return on_host(snapshot, text)
