"""The variables of a child that may compute. Drivers read them once, before they list anything."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress

from gpudoctor.model.backends import Backend


def for_work(env: Mapping[str, str], backend: Backend | None, stack: ExitStack) -> dict[str, str]:
    """Add ours to the user's own, which win. A folder that they name lasts as long as `stack`."""
    ours = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}  # each of CUDA's eight queues takes time to set up
    # With no cache to write to, NVIDIA's OpenCL takes 1.2 s to make a context, not 0.1 s.
    if backend == "opencl" and (cache := _folder(stack)):
        ours |= {"CUDA_CACHE_DISABLE": "0", "CUDA_CACHE_PATH": cache}
    return {**ours, **env}


def for_pocl(env: Mapping[str, str], stack: ExitStack) -> dict[str, str]:
    """PoCL leaves its programs on disk even with its cache off, so it gets a folder of its own.

    A probe must not have this: PoCL lists nothing where the user's own folder cannot be made.
    """
    cache = _folder(stack)
    return for_work({"POCL_CACHE_DIR": cache, **env} if cache else env, "opencl", stack)


def _folder(stack: ExitStack) -> str | None:
    from tempfile import TemporaryDirectory

    with suppress(OSError):
        made = TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True)
        return stack.enter_context(made)
    return None
