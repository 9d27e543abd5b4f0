"""Formats an evaluation's summary as text and tables, for the terminal and the HTML report."""

from typing import NamedTuple

from trailrank.backend.evaluation.metrics import METRIC_NAMES
from trailrank.backend.evaluation.significance import Estimate
from trailrank.backend.evaluation.summary import EvaluationSummary


class TextTable(NamedTuple):
    """Formatted cells. The first cell of each row is the row's label."""

    header: list[str]
    rows: list[list[str]]


def format_summary(summary: EvaluationSummary) -> str:
    """Return the description, the metrics over all searches and the table of slices, as plain text."""
    sections = [
        describe_evaluation(summary),
        _format_table(build_metric_table(summary, "all")),
        _format_table(build_slice_table(summary)),
    ]
    return "\n\n".join(sections)


def describe_evaluation(summary: EvaluationSummary) -> str:
    """Return a description of the protocol, the relevance labels and the test set."""
    overall = summary.slices["all"]
    task = "Searching the catalog" if summary.protocol == "search" else "Reranking the logged lists"
    description = (
        f"{task}, with relevance labels from {summary.judged_by}: {overall.searches} searches by"
        f" {overall.visitors} visitors, from {summary.first_search} to {summary.last_search}."
    )
    if summary.protocol == "search":
        description += f" A relevant document was among the candidates in {summary.recall:.1%} of the searches."
    return description


def build_metric_table(summary: EvaluationSummary, slice_name: str) -> TextTable:
    """Return a row for each ranker, with its metrics on one slice and its gain in the primary metric."""
    header = ["ranker", *METRIC_NAMES, f"{summary.metric} over {summary.baseline}"]
    rows = []
    for run_name, results in summary.slices[slice_name].rankers.items():
        means = [_format_mean(results[metric_name]) for metric_name in METRIC_NAMES]
        gain = "" if run_name == summary.baseline else _format_gain(results[summary.metric].gain)
        rows.append([run_name, *means, gain])
    return TextTable(header, rows)


def build_slice_table(summary: EvaluationSummary) -> TextTable:
    """Return a row for each slice, with its size and each ranker's primary metric."""
    header = [summary.metric, "searches", *summary.slices["all"].rankers]
    rows = []
    for slice_name, slice_result in summary.slices.items():
        means = [_format_mean(results[summary.metric]) for results in slice_result.rankers.values()]
        rows.append([slice_name, str(slice_result.searches), *means])
    return TextTable(header, rows)


def _format_mean(estimate: Estimate) -> str:
    return "-" if estimate.mean is None else f"{estimate.mean:.3f}"


def _format_gain(gain: Estimate) -> str:
    if gain.interval is None:
        return f"{gain.mean:+.3f}"
    lower, upper = gain.interval
    return f"{gain.mean:+.3f} [{lower:+.3f}, {upper:+.3f}]"


def _format_table(table: TextTable) -> str:
    """Return `table` as lines of text, with the labels left-aligned and the values right-aligned."""
    rows = [table.header, *table.rows]
    label_width, *value_widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for label, *values in rows:
        aligned_values = [value.rjust(width) for value, width in zip(values, value_widths, strict=True)]
        lines.append("  ".join([label.ljust(label_width), *aligned_values]).rstrip())
    return "\n".join(lines)
