"""Spare typer the conversion of values that need none.

From 0.29 on, it imports pydantic to convert any value, even text to text or a default to itself.
That takes longer than the rest of `select`. Numbers, paths and choices are still converted.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

TEXT = (str, str | None, list[str] | None)


def convert_only_where_needed(command: Any, context: Any) -> None:
    types = get_type_hints(command.callback)
    for param in command.get_params(context):
        if not param.required:
            is_text = types.get(param.name) in TEXT
            param.process_value = partial(_process, param, is_text, param.process_value)


def _process(
    param: Any, is_text: bool, convert: Callable[[Any, Any], Any], context: Any, value: Any
) -> Any:
    if not (is_text or value is None or value is param.default):
        return convert(context, value)
    if param.multiple or param.nargs < 0:
        value = list(value) if value else param.default
    return param.callback(context, param, value) if param.callback else value
