"""muster as a backend of torch.distributed, for CPU tensors.

`import torch` calls `register`, through the entry point group `torch.backends`. So this file loads little, and must not
raise.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from typing import Any

__all__ = ["register"]

_OLDEST_TORCH = (2, 10)


def register() -> None:
    """Adds the backend "muster", and puts it in Gloo's place if MUSTER_TORCH says so. A second call does nothing."""
    replaces_gloo = _read_switch()
    try:
        _register(replaces_gloo)
    except Exception as cause:
        if replaces_gloo:
            _say(f"MUSTER_TORCH has no effect, and the job stays on Gloo: {cause}")


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"muster: {text}\n".encode(errors="replace"))


def _read_switch() -> bool:
    text = os.environ.get("MUSTER_TORCH", "").strip()
    if text.lower() in ("1", "true", "t", "yes", "y", "on"):
        return True
    if text.lower() not in ("", "0", "false", "f", "no", "n", "off"):
        _say(f'MUSTER_TORCH is "{text}"; expected 1 or 0, so the job stays on Gloo')
    return False


def _register(replaces_gloo: bool) -> None:
    import torch
    import torch.distributed as dist

    if not dist.is_available():
        raise RuntimeError("this torch was built without torch.distributed")
    if "muster" in dist.Backend.backend_list:
        return
    is_supported = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) >= _OLDEST_TORCH
    refusal = f"muster needs torch {'.'.join(map(str, _OLDEST_TORCH))} or later, and this is {torch.__version__}"

    def create(options: Any, _: object) -> Any:
        if not is_supported:
            raise RuntimeError(refusal)
        from .group import Group

        return Group(options)

    dist.Backend.register_backend("muster", create, extended_api=True, devices=["cpu"])
    if replaces_gloo and not is_supported:
        raise RuntimeError(refusal)
    if replaces_gloo:
        _replace_gloo(sys.modules["torch.distributed.distributed_c10d"])


def _replace_gloo(c10d: Any) -> None:
    """Every group is made by one function of torch's. Only there can a group that also has NCCL be told apart."""
    import inspect

    original, world, configure = c10d._new_process_group_helper, c10d._world, c10d.BackendConfig
    signature = inspect.signature(original)
    if "backend" not in signature.parameters or not hasattr(world, "pg_map"):
        raise RuntimeError("this torch makes its groups in a way that this release of muster does not know")
    has_spoken = False

    @functools.wraps(original)
    def make_group(*given: Any, **named: Any) -> Any:
        nonlocal has_spoken
        call = signature.bind(*given, **named)
        asked = call.arguments["backend"]
        backends = configure(asked).get_device_backend_map()
        if "cpu" not in backends or set(backends.values()) != {"gloo"}:
            return original(*given, **named)
        call.arguments["backend"] = "muster"
        group, store = original(*call.args, **call.kwargs)
        if group in world.pg_map:
            # Scripts, and torch itself, branch on the name that they asked for.
            world.pg_map[group] = (asked, store)
            world.pg_backend_config[group] = "cpu:gloo"
            group.known_as = "gloo"
            if group.rank() == 0 and not has_spoken:
                _say("torch.distributed runs on muster, in Gloo's place")
            has_spoken = True
        return group, store

    c10d._new_process_group_helper = make_group
