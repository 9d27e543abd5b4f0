"""SGR's prompts: a session graph as text, followed by a question about one more edge.

Trained adapters depend on the exact text of these prompts.
"""

from collections.abc import Sequence
from typing import NamedTuple

from trailrank.core.context import MAX_SESSION_TURNS, Context, SessionTurn
from trailrank.core.records import Document
from trailrank.core.session_graph import Edge, Node, SessionGraph
from trailrank.models.sgr.config import PromptStyle

YES = " yes"
NO = " no"
RELATIONS = {"click": "<click on>", "query_transition": "<transfer to>", "document_transition": "<transfer to>"}

# The limits are in UTF-8 bytes, which bound the number of tokens for any tokenizer and any script.
MAX_NODE_BYTES = 96
MAX_HISTORY_BYTES = 600

_MAX_UNESCAPED_CHARACTERS = 10 * MAX_NODE_BYTES
"""Bounds the cost of escaping a long text, with a margin for the whitespace that escaping removes."""
_DELIMITER_REPLACEMENTS = str.maketrans("()<>", "[][]")


class Prompts(NamedTuple):
    """Prompts that start with the same text. Each prompt is `prefix` followed by one of `suffixes`."""

    prefix: str
    suffixes: list[str]


class Completion(NamedTuple):
    """A prompt, and the text that the model should generate after it."""

    prompt: str
    target: str


def serialize_session(turns: Sequence[SessionTurn]) -> str:
    """Return the latest edges of the session's graph, one to a line, as they appear in a prompt."""
    graph = SessionGraph.from_turns(turns[-MAX_SESSION_TURNS:])
    return "\n".join(_format_history(graph.edges))


def build_ranking_prompts(context: Context, documents: Sequence[Document], style: PromptStyle = "graph") -> Prompts:
    """Return a prompt for each of `documents` that asks whether `context.query` has a click edge to it."""
    suffixes = [f" {_format_text(document.text)})?" for document in documents]
    if style == "flat":
        return Prompts(_build_flat_prefix(context), suffixes)
    earlier_turns = context.turns if style == "graph" else ()
    graph = SessionGraph.from_turns([*earlier_turns, SessionTurn(context.query)])
    query_node = graph.queries[context.query]
    # Every candidate has the same label, so that the label does not reveal its position.
    label = f"d{len(graph.documents) + 1}"
    question = f"Is this an edge? ({query_node.label}, {_escape_text(query_node.text)}) {RELATIONS['click']} ({label},"
    return Prompts(_build_graph_prefix(graph.edges, question), suffixes)


def build_link_prompts(history_edges: Sequence[Edge], edges: Sequence[Edge]) -> Prompts:
    """Return a prompt for each of `edges` that asks whether it follows `history_edges`."""
    suffixes = [f" {_format_edge(edge)}?" for edge in edges]
    return Prompts(_build_graph_prefix(history_edges, "Is this an edge?"), suffixes)


def build_completion(history_edges: Sequence[Edge], edge: Edge) -> Completion:
    """Return a prompt that ends before the target node of `edge`, with that node's label and text as the target."""
    question = f"Complete the edge: {_format_node(edge.source)} {RELATIONS[edge.kind]}"
    return Completion(_build_graph_prefix(history_edges, question), f" {_format_node(edge.target)}")


def _build_graph_prefix(history_edges: Sequence[Edge], question: str) -> str:
    return "\n".join(["Session graph:", *_format_history(history_edges), question])


def _build_flat_prefix(context: Context) -> str:
    lines: list[str] = []
    for turn in context.turns:
        lines.append(_format_text(turn.query))
        lines += [_format_text(document.title) for document in turn.clicks]
    question = f"Is this relevant? ({_escape_text(context.query)},"
    return "\n".join(["Session:", *_select_latest_lines(lines), question])


def _format_history(edges: Sequence[Edge]) -> list[str]:
    return _select_latest_lines([_format_edge(edge) for edge in edges])


def _select_latest_lines(lines: Sequence[str]) -> list[str]:
    """Return as many of the last `lines` as fit in `MAX_HISTORY_BYTES`."""
    latest_first: list[str] = []
    remaining_bytes = MAX_HISTORY_BYTES
    for line in reversed(lines):
        remaining_bytes -= len(line.encode())
        if remaining_bytes < 0:
            break
        latest_first.append(line)
    return latest_first[::-1]


def _format_edge(edge: Edge) -> str:
    return f"{_format_node(edge.source)} {RELATIONS[edge.kind]} {_format_node(edge.target)}"


def _format_node(node: Node) -> str:
    return f"({node.label}, {_format_text(node.text)})"


def _format_text(text: str) -> str:
    """Return `text` escaped, and truncated to `MAX_NODE_BYTES` at a character boundary."""
    escaped_bytes = _escape_text(text[:_MAX_UNESCAPED_CHARACTERS]).encode()
    return escaped_bytes[:MAX_NODE_BYTES].decode(errors="ignore").rstrip()


def _escape_text(text: str) -> str:
    """Replace delimiters and line breaks, so that `text` cannot close its node or inject an edge."""
    return " ".join(text.translate(_DELIMITER_REPLACEMENTS).split())
