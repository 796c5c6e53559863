"""The work that a child is given."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, ParamSpec

Parameters = ParamSpec("Parameters")


class Call(NamedTuple):
    target: str  # "module:function"
    arguments: Mapping[str, object]  # they travel as JSON
    label: str  # the child's name in a list of processes
    # Modules that a fork server imports once for all its forks, if this one needs them. They are
    # ours or the standard library's, since a package that crashed there would end every child.
    shared: tuple[str, ...] = ()
    then_import: str | None = None  # a child that stays imports this before its next call


def call(
    function: Callable[Parameters, object], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Call:
    """A call of `function` for a child to make, whose arguments mypy can check.

    The parent imports the function's module, which therefore must load no driver and nothing slow.
    """
    arguments = dict(zip(function.__code__.co_varnames, args, strict=False), **kwargs)
    return Call(f"{function.__module__}:{function.__name__}", arguments, function.__name__)
