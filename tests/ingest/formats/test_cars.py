import json

import pytest

from tests.support.log_files import parse_log, select_entries
from trailrank.core.records import Interaction, Search


def format_session(labels_by_query, results_key="clicks", id_key="docid"):
    """Return the line of session 1. The results of each query have the ids 0, 1, ...; a label of None is omitted."""
    queries = []
    for query_index, labels in enumerate(labels_by_query):
        results = []
        for doc_id, label in enumerate(labels):
            result = {id_key: doc_id, "title": "same title"}
            if label is not None:
                result["label"] = label
            results.append(result)
        queries.append({"text": f"query {query_index}", results_key: results})
    return json.dumps({"session_id": 1, "query": queries}) + "\n"


def parse_cars(content):
    return parse_log(content, "log.json", format="cars")


def list_clicks(entries):
    """Return the search id, without its fingerprint, and the document id of each click."""
    return [(click.search_id.partition("#")[0], click.doc_id) for click in select_entries(Interaction, entries)]


@pytest.fixture(params=[("clicks", "docid"), ("candidates", "id")], ids=["clicks layout", "candidates layout"])
def layout(request):
    results_key, id_key = request.param
    return {"results_key": results_key, "id_key": id_key}


def test_cars_results_are_shown_in_file_order(layout):
    (entries,) = parse_cars(format_session([[False, True], [None, None]], **layout))
    assert [search.shown for search in select_entries(Search, entries)] == [("0", "1"), ("0", "1")]


@pytest.mark.parametrize(
    "labels_by_query", [[[False, True], [True, False]], [[0, 1], [1, 0]], [[None, "1"], ["1", None]]]
)
def test_cars_binary_labels_are_clicks(labels_by_query, layout):
    (entries,) = parse_cars(format_session(labels_by_query, **layout))
    assert list_clicks(entries) == [("1-1", "1"), ("1-2", "0")]


@pytest.mark.parametrize("labels_by_query", [[[None, True], ["3", "0"]], [[False, True], [1, 0]]])
def test_cars_grades_of_the_last_query_are_not_clicks(labels_by_query, layout):
    (entries,) = parse_cars(format_session(labels_by_query, **layout))
    assert list_clicks(entries) == [("1-1", "1")]


def test_cars_sessions_with_the_same_number_get_distinct_ids_and_times():
    first_entries, second_entries = parse_cars(format_session([[True]]) + format_session([[False]]))
    (first_search,) = select_entries(Search, first_entries)
    (second_search,) = select_entries(Search, second_entries)

    assert first_search.id != second_search.id
    assert first_search.session != second_search.session
    assert first_search.time < second_search.time


def test_cars_rejects_only_the_invalid_sessions():
    content = format_session([[True]]) + '{"session_id": 2}\n{"ses\n' + format_session([[False]])
    first_entries, incomplete_row, truncated_row, last_entries = parse_cars(content)

    assert str(incomplete_row) == "log.json:2: query: Field required"
    assert truncated_row.line_number == 3
    assert len(select_entries(Search, first_entries + last_entries)) == 2
