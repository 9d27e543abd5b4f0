from trailrank.core.context import SessionTurn
from trailrank.core.records import Document
from trailrank.core.session_graph import Node, SessionGraph

AIR = Document("air", "MacBook Air")
PRO = Document("pro", "MacBook Pro")
TURNS = [SessionTurn("laptop"), SessionTurn("macbook", (AIR, PRO)), SessionTurn("price", (PRO,))]


def list_labeled_edges(graph):
    return [(edge.source.label, edge.kind, edge.target.label) for edge in graph.edges]


def test_session_graph_labels_nodes_in_order_of_first_appearance():
    graph = SessionGraph.from_turns(TURNS)
    assert list(graph.queries.values()) == [Node("q1", "laptop"), Node("q2", "macbook"), Node("q3", "price")]
    assert graph.documents == {"air": Node("d1", "MacBook Air"), "pro": Node("d2", "MacBook Pro")}


def test_session_graph_lists_three_edge_kinds_in_time_order():
    assert list_labeled_edges(SessionGraph.from_turns(TURNS)) == [
        ("q1", "query_transition", "q2"),
        ("q2", "click", "d1"),
        ("q2", "click", "d2"),
        ("d1", "document_transition", "d2"),
        ("q2", "query_transition", "q3"),
        ("q3", "click", "d2"),
    ]


def test_session_graph_keeps_the_last_occurrence_of_a_repeated_edge():
    graph = SessionGraph.from_turns([SessionTurn("mac", (AIR, PRO)), SessionTurn("mac", (PRO, AIR))])
    assert list_labeled_edges(graph) == [
        ("q1", "click", "d2"),
        ("q1", "click", "d1"),
        ("d2", "document_transition", "d1"),
    ]


def test_session_graph_has_no_edge_from_a_query_to_itself():
    assert SessionGraph.from_turns([SessionTurn("mac"), SessionTurn("mac")]).edges == []
