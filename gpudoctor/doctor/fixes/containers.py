"""Fixes that start a container again, in the words of its runtime."""

from gpudoctor.doctor.queries.places import container_runtime, sandboxes
from gpudoctor.doctor.queries.places.container_runtime import Vendor
from gpudoctor.doctor.queries.system import installed
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.finding import Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import AMD, INTEL, NVIDIA

VENDORS: dict[int | None, Vendor] = {NVIDIA: "nvidia", AMD: "amd", INTEL: "intel"}
UNMAPPED_GID = "65534"  # how a group shows that the user namespace does not map; none can join it


def pass_in(snapshot: Snapshot, vendor: int | None) -> Fix:
    """Give this container the vendor's GPUs."""
    runtime = container_runtime.current(snapshot)
    if not runtime:
        return Fix(text="Pass the GPU's device nodes and driver into the container.")
    option = runtime.options.get(VENDORS.get(vendor, "other"), runtime.options["other"])
    if vendor == NVIDIA and installed.on_jetson(snapshot):
        option = runtime.options.get("jetson", option)
    text = runtime.advice.format(option)
    if vendor == NVIDIA and container_runtime.has_trait(snapshot, "docker-like"):
        text += " The host needs NVIDIA's container toolkit for that."
    return Fix(text=text)


def supply_nvidia(snapshot: Snapshot, lacks_libraries: bool) -> Fix:
    """Give this container NVIDIA's nodes or libraries. A sandbox may have leave, and lack them."""
    found = sandboxes.facts(snapshot)
    if not found.flatpak and not found.snaps:
        return pass_in(snapshot, NVIDIA)
    if not lacks_libraries:
        text = "On the host, run `nvidia-modprobe -u -c 0` to make the nodes, and restart the app."
    elif found.snaps and found.snaps.nvidia_folder:
        text = f"The snap must have {found.snaps.nvidia_folder} on LD_LIBRARY_PATH, for libcuda."
    elif found.snaps:
        text = (
            "snapd found no libraries of the loaded driver on the host. Reboot if that was "
            "updated; otherwise use a package of the program that is not a snap."
        )
    else:
        text = "On the host, run `flatpak repair` and `flatpak update`, and restart the app."
    return Fix(text=text)


def choose_runtime_class(allotted: bool) -> Fix:
    """Have NVIDIA's runtime start this pod, in place of plain runc."""
    text = (
        "Add `runtimeClassName: nvidia` to the pod's spec, or make nvidia the node's default "
        "runtime in place of runc: `nvidia-ctk runtime configure --runtime=containerd "
        "--set-as-default`, and restart containerd."
    )
    limit = " The pod also needs `nvidia.com/gpu: 1` in its resources.limits, if it lacks that."
    return Fix(text=text if allotted else text + limit)


def add_groups(snapshot: Snapshot, gids: list[str]) -> Fix:
    """Give this container's user the groups that own the device nodes."""
    container = snapshot.context.container
    if container == "podman" and gids == [UNMAPPED_GID]:
        text = "Join the node's group on the host, and start it with `--group-add keep-groups`."
    elif container == "kubernetes" and gids:
        text = f"Add {listing(gids)} to the pod's securityContext.supplementalGroups."
    elif container_runtime.has_trait(snapshot, "docker-like") and gids and UNMAPPED_GID not in gids:
        flags = " ".join(f"--group-add {gid}" for gid in gids)
        text = f"Start the container again with `{flags}`; the number counts, not the name."
    else:
        text = "On the host, give your user access to the node, and start the container again."
    return Fix(text=text)


def create_with(snapshot: Snapshot, variable: str, value: str) -> Fix:
    """Set a variable that the runtime reads as it creates the container."""
    how = f"{variable}={value} in its settings"
    if container_runtime.has_trait(snapshot, "docker-like"):
        how = f"`--env={variable}={value}`"
    return Fix(text=f"Create the container again with {how}. Setting that inside changes nothing.")
