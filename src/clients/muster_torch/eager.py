"""Keeps `torch.compile` out of the backend. Gloo is C++, which it never enters, but it would trace Python, and fail."""

from __future__ import annotations

import types
from typing import Any, TypeVar

import torch

_Class = TypeVar("_Class", bound=type)


def never_compiled(owner: _Class) -> _Class:
    """For a class's methods, and all that they call."""
    for name, member in list(vars(owner).items()):
        if isinstance(member, types.FunctionType):
            setattr(owner, name, _exclude(member))
    return owner


def _exclude(function: Any) -> Any:
    try:
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        # The public way imports the compiler, which takes seconds, and slows every call.
        return torch.compiler.disable(function)
    function._torchdynamo_disable = True
    return function
