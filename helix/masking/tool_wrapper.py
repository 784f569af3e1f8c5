"""A wrapper that passes a tool's arguments, result and exceptions through a gate."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from helix.events.errors import Blocked, HelixError, InvalidInput

ArgumentFilter = Callable[[dict[str, Any]], dict[str, Any]]
ResultFilter = Callable[[object], Any]


def wrap_tool(
    function: Callable[..., Any], filter_arguments: ArgumentFilter, filter_result: ResultFilter
) -> Callable[..., Any]:
    """Wrap `function`. `filter_arguments` receives its arguments by name; `filter_result`, its result or error text."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput("a tool cannot be a generator, because its result is masked as a whole; return a list")
    signature = inspect.signature(function)

    def bind_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments | str:
        """Return the filtered arguments, or the message for the model if the policy blocks the call."""
        bound = signature.bind(*args, **kwargs)
        arguments = {name: value for name, value in bound.arguments.items() if name != "self"}
        try:
            bound.arguments.update(filter_arguments(arguments))
        except Blocked as error:
            return f"Blocked, so the tool was not called: {error}."
        return bound

    def mask_outcome(result: object, failure: BaseException | None) -> Any:
        """Return the masked `result`, or raise a masked copy of `failure`."""
        try:
            masked = filter_result(result if failure is None else _get_error_message(failure))
        except Blocked as error:
            return f"The tool {'ran' if failure is None else 'failed'}, and its output is withheld: {error}."
        if failure is None:
            return masked
        raise _build_masked_error(failure, masked)

    # Both wrappers raise outside the `except` block, so that the unmasked exception does not become `__context__`.
    @wraps(function)
    def call_tool(*args: Any, **kwargs: Any) -> Any:
        if isinstance(bound := bind_arguments(args, kwargs), str):
            return bound
        result, failure = None, None
        try:
            result = function(*bound.args, **bound.kwargs)
        except (Exception, SystemExit) as error:
            failure = error
        return mask_outcome(result, failure)

    @wraps(function)
    async def call_tool_async(*args: Any, **kwargs: Any) -> Any:
        from asyncio import to_thread

        if isinstance(bound := await to_thread(bind_arguments, args, kwargs), str):
            return bound
        result, failure = None, None
        try:
            result = await function(*bound.args, **bound.kwargs)
        except (Exception, SystemExit) as error:
            failure = error
        return await to_thread(mask_outcome, result, failure)

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return call_tool_async if is_async else call_tool


def _get_error_message(error: BaseException) -> object:
    if isinstance(error, SystemExit):
        return error.code
    # A KeyError's text is the repr of its argument, whose escapes would hide a value from the detectors.
    return str(error.args[0]) if isinstance(error, KeyError) and error.args else str(error)


def _build_masked_error(error: BaseException, message: object) -> BaseException:
    """Return an exception that contains only `message`, of the same class as `error` if its constructor allows."""
    try:
        return type(error)(message)
    except Exception:
        return HelixError(f"the tool raised {type(error).__name__}: {message}")
