"""Remote operations: the service methods that a command can call while a server holds the stores.

Marking a method with `@remote_operation` is its only declaration. The server's route and the client's proxy are both
derived from its signature:

- The arguments are sent as one JSON object, except that a sole event tables argument is sent in Arrow's binary format.
- The result is returned as JSON. An `Iterator` is streamed with one item on each line, event tables in Base64.
"""

import inspect
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from trailrank.core.errors import InputError
from trailrank.cypher.event_tables import CompressedEventTables, EventTables

_remote_methods: set[Callable[..., Any]] = set()


def remote_operation[F: Callable[..., Any]](method: F) -> F:
    """Mark a service method as callable over HTTP. Its annotations must be types that pydantic can serialize."""
    _remote_methods.add(method)
    return method


class RemoteOperation:
    """The path and the wire format of one marked method."""

    def __init__(self, service_name: str, method: Callable[..., Any]) -> None:
        self.name = method.__name__
        self.path = f"/internal/{service_name}/{self.name}"
        self._signature = inspect.signature(method)
        self._parameter_types = get_type_hints(method)
        return_type = self._parameter_types.pop("return")
        self.is_streaming = get_origin(return_type) is Iterator
        self._result_type = get_args(return_type)[0] if self.is_streaming else return_type
        self._has_binary_body = list(self._parameter_types.values()) in ([EventTables], [CompressedEventTables])

    @property
    def request_media_type(self) -> str:
        return "application/octet-stream" if self._has_binary_body else "application/json"

    def encode_arguments(self, *args: Any, **kwargs: Any) -> bytes:
        """Encode the arguments of a call, without `self`, as a request body."""
        bound = self._signature.bind(None, *args, **kwargs)
        bound.apply_defaults()
        arguments = {name: bound.arguments[name] for name in self._parameter_types}
        if not self._has_binary_body:
            return to_json(arguments)
        (tables,) = arguments.values()
        if isinstance(tables, CompressedEventTables):
            tables = tables.decompress()
        return tables.to_bytes()

    def decode_arguments(self, body: bytes) -> dict[str, Any]:
        """Return the keyword arguments in a request body. Raises `InputError` if they do not fit the signature."""
        if self._has_binary_body:
            (name,) = self._parameter_types
            tables = EventTables.from_bytes(body)
            return {name: tables if self._parameter_types[name] is EventTables else CompressedEventTables(tables)}
        try:
            arguments = from_json(body)
            return {
                name: adapter.validate_python(arguments[name]) for name, adapter in self._parameter_adapters.items()
            }
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The request body does not match the parameters of {self.path}: {list(self._parameter_types)}."
            ) from error

    def encode_result(self, result: Any) -> bytes:
        """Encode the result, or one item of a streamed result, as ASCII without line breaks."""
        if self._result_type is EventTables:
            return b64encode(result.to_bytes())
        # Clients also split lines at non-ASCII separators such as U+2028.
        return to_json(result, ensure_ascii=True, inf_nan_mode="null")

    def decode_result(self, data: str | bytes) -> Any:
        if self._result_type is EventTables:
            return EventTables.from_bytes(b64decode(data))
        return self._result_adapter.validate_json(data)

    @cached_property
    def _parameter_adapters(self) -> dict[str, TypeAdapter[Any]]:
        return {name: TypeAdapter(parameter_type) for name, parameter_type in self._parameter_types.items()}

    @cached_property
    def _result_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._result_type)


def list_remote_operations(service_name: str, service_class: type) -> list[RemoteOperation]:
    methods = [method for _, method in inspect.getmembers(service_class, inspect.isfunction)]
    return [RemoteOperation(service_name, method) for method in methods if method in _remote_methods]
