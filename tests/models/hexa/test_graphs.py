import pytest

from tests.models.hexa.searches import CANDIDATES, CATALOG, CONTEXT_WITH_CLICKS, CONTEXT_WITH_SESSION
from trailrank.models.hexa.graphs import DOCUMENT, Relation, build_graphs
from trailrank.models.inputs import EMBEDDING_ROW_COLUMN


def decode_nodes(graph, embeddings):
    """Return each node's query text or document id."""
    document_rows = embeddings.documents.get_codes_by_id(list(CATALOG))[:, EMBEDDING_ROW_COLUMN]
    doc_id_by_row = dict(zip(document_rows, CATALOG, strict=True))
    queries = list(embeddings.queries.index.keys)
    query_by_row = dict(zip(embeddings.queries.get_rows(queries), queries, strict=True))
    return [doc_id_by_row[row] if node_type == DOCUMENT else query_by_row[row] for node_type, row in graph.nodes]


def decode_edges(graph, embeddings):
    names = decode_nodes(graph, embeddings)
    return [(names[source], Relation(relation), names[target]) for source, target, relation in graph.edges]


@pytest.fixture
def session_graphs(featurizer):
    return build_graphs(CONTEXT_WITH_SESSION, CANDIDATES, featurizer.embeddings)


def test_query_graph_has_the_top_neighbors_within_two_hops(featurizer):
    graphs = build_graphs(CONTEXT_WITH_CLICKS, CANDIDATES, featurizer.embeddings)
    assert set(decode_edges(graphs.query, featurizer.embeddings)) == {
        ("w01", Relation.CLICKED, "jaguar"),
        ("m01", Relation.CLICKED, "jaguar"),
        ("w02", Relation.CLICKED, "jaguar"),
        ("jaguars", Relation.SIMILAR_QUERY, "jaguar"),
        ("cars", Relation.NEXT_QUERY, "jaguar"),
        ("jaguar", Relation.CLICKED_FOR, "w01"),
        ("leopards", Relation.CLICKED_FOR, "w01"),
        ("w07", Relation.CO_CLICKED, "w01"),
        ("w02", Relation.CLICKED, "jaguars"),
        ("m01", Relation.CLICKED, "cars"),
    }


def test_session_graph_merges_repeated_queries_and_has_both_directions(session_graphs, featurizer):
    reverse_relations = {
        Relation.CLICKED: Relation.CLICKED_FOR,
        Relation.NEXT_QUERY: Relation.PREVIOUS_QUERY,
        Relation.NEXT_DOCUMENT: Relation.PREVIOUS_DOCUMENT,
    }
    forward_edges = [
        ("w07", Relation.CLICKED, "leopards"),
        ("w01", Relation.CLICKED, "leopards"),
        ("w01", Relation.NEXT_DOCUMENT, "w07"),
        ("cars", Relation.NEXT_QUERY, "leopards"),
        ("leopards", Relation.NEXT_QUERY, "cars"),
        ("jaguar", Relation.NEXT_QUERY, "leopards"),
        ("jaguar", Relation.NEXT_QUERY, "cars"),
    ]
    reverse_edges = [(target, reverse_relations[relation], source) for source, relation, target in forward_edges]
    assert sorted(decode_edges(session_graphs.session, featurizer.embeddings)) == sorted(forward_edges + reverse_edges)


def test_clicked_nodes_are_the_first_click_of_each_turn_latest_first(session_graphs, featurizer):
    names = decode_nodes(session_graphs.session, featurizer.embeddings)
    assert [names[index] for index in session_graphs.clicked_nodes] == ["w01", "w07"]
