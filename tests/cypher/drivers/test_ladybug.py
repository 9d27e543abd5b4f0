from contextlib import closing

from tests.support.graph_scenarios import build_search_events
from tests.support.random_logs import generate_events
from trailrank.backend.stores import open_graph
from trailrank.core.settings import Settings
from trailrank.cypher.drivers import ladybug_connection
from trailrank.ingest.loader import load_events


def test_ladybug_plans_no_cross_product_for_the_statements_of_a_load(tmp_path, monkeypatch):
    plans_by_statement = {}
    execute_statement = ladybug_connection.execute_statement

    def explain_and_execute(connection, statement, parameters):
        if parameters:
            (plan,) = execute_statement(connection, f"EXPLAIN {statement}", parameters).get_next()
            plans_by_statement[statement] = plan
        return execute_statement(connection, statement, parameters)

    monkeypatch.setattr(ladybug_connection, "execute_statement", explain_and_execute)
    monkeypatch.setattr(ladybug_connection, "MIN_ARROW_ROWS", 20)
    events = generate_events(0)
    with closing(open_graph(Settings(data=tmp_path))) as graph:
        load_events(graph, events[::2])
        load_events(graph, events)
        load_events(graph, build_search_events("last", 0, "kettle", "a", "b"))

    # Edges must have been created both from an Arrow table (LOAD) and from a list (UNWIND).
    edge_statements = [statement for statement in plans_by_statement if "CREATE (source)" in statement]
    assert {statement.split()[0] for statement in edge_statements} == {"LOAD", "UNWIND"}
    assert [statement for statement, plan in plans_by_statement.items() if "CROSS_PRODUCT" in plan] == []
