"""Loads the `.cypher` files of this package and runs them by name."""

import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import starmap
from typing import Any, NamedTuple

import polars as pl

from trailrank.cypher.database import Connection, Rows, Schema

_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")
_PARAMETER = re.compile(r"\$(\w+)")
_COMMENT_LINE = re.compile(r"^//.*\n", re.MULTILINE)


class _LoadedQuery(NamedTuple):
    statement: str
    parameter_names: set[str]


class QueryRunner:
    """Runs the files in `queries/` on one connection. A query's name is its file name without `.cypher`."""

    def __init__(self, connection: Connection, **placeholders: str) -> None:
        self._connection = connection
        self._placeholders = placeholders

    def bind_placeholders(self, **placeholders: str) -> QueryRunner:
        """Return a runner that also substitutes `placeholders` for each `{{name}}` in a query.

        Placeholders hold labels, edge types and limits, which Cypher does not accept as parameters. Their values are
        not escaped, so they must never come from user input.
        """
        return QueryRunner(self._connection, **(self._placeholders | placeholders))

    def run_query(self, query_name: str, /, **parameters: Any) -> Rows:
        """Run a query and return its raw rows. If a parameter is an empty list, no rows are returned."""
        query = _load_query(query_name, False, **self._placeholders)
        # LadybugDB returns no rows for a missing parameter, instead of an error.
        if parameters.keys() != query.parameter_names:
            raise TypeError(
                f"{query_name}.cypher takes the parameters {sorted(query.parameter_names)}, not {sorted(parameters)}."
            )
        # LadybugDB cannot infer the type of an empty list.
        if any(value == [] for value in parameters.values()):
            return []
        return self._connection.run(query.statement, parameters)

    def fetch_rows[T](self, row_type: Callable[..., T], query_name: str, /, **parameters: Any) -> list[T]:
        """Run a query and decode each row as `row_type`, whose fields are in the order of the query's columns."""
        return list(starmap(row_type, self.run_query(query_name, **parameters)))

    def fetch_values(self, query_name: str, /, **parameters: Any) -> list[Any]:
        """Run a query that returns one column, and return the values of that column."""
        return [value for (value,) in self.run_query(query_name, **parameters)]

    def fetch_mapping(self, query_name: str, /, **parameters: Any) -> dict[str, Any]:
        """Run a query that returns two columns, and return the values of the second by those of the first."""
        return dict(map(tuple, self.run_query(query_name, **parameters)))

    def run_batch(self, query_name: str, rows: pl.DataFrame, result_schema: Schema | None = None) -> pl.DataFrame:
        """Run a query whose only parameter is `$rows`, and return its result as a table with `result_schema`.

        The columns of `rows` fill the placeholders `columns`, `properties` and `assignments`. Those of
        `result_schema` fill `returned_properties`.
        """
        result_schema = result_schema or {}
        if rows.is_empty():
            return pl.DataFrame(schema=result_schema)
        property_names = [name for name in rows.columns if name not in ("source", "target")]
        query = _load_query(
            query_name,
            self._connection.uses_bulk_copy,
            **self._placeholders,
            columns=", ".join(property_names),
            properties=", ".join(f"{name}: row.{name}" for name in property_names),
            assignments=", ".join(f"node.{name} = row.{name}" for name in property_names if name != "id"),
            returned_properties=format_returned_properties(result_schema),
        )
        return self._connection.run_batch(query.statement, rows, result_schema)


def format_returned_properties(schema: Schema) -> str:
    """Return the items of a RETURN clause that reads the columns of `schema` from the variable `node`."""
    return ", ".join(f"node.{name}" for name in schema)


def load_schema_statements(driver_name: str) -> list[str]:
    """Return the statements in `schema/<driver_name>.cypher`."""
    text = _get_cypher_file("schema", driver_name).read_text("utf-8")
    return [statement for statement in text.split(";") if statement.strip()]


@cache
def _load_query(query_name: str, prefer_bulk: bool, /, **placeholders: str) -> _LoadedQuery:
    file = _get_cypher_file("bulk", query_name)
    if not (prefer_bulk and file.is_file()):
        file = _get_cypher_file("queries", query_name)
    template = _COMMENT_LINE.sub("", file.read_text("utf-8"))
    statement = _PLACEHOLDER.sub(lambda match: placeholders[match[1]], template)
    return _LoadedQuery(statement, set(_PARAMETER.findall(statement)))


def _get_cypher_file(directory: str, name: str) -> Traversable:
    return files("trailrank.cypher") / directory / f"{name}.cypher"
