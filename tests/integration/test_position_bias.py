from collections import Counter
from itertools import combinations
from random import Random

from tests.support.api_client import get_hit_ids, open_api_client
from tests.support.random_logs import MINUTE_MS, START_MS
from tests.support.training import load_stores, run_training
from trailrank.core.records import Document, Interaction, Search
from trailrank.core.settings import Settings

QUERIES = ["lamp", "sofa", "kettle", "rug"]
ATTRACTIVENESS_BY_TRUE_RANK = [0.85, 0.65, 0.45, 0.28]


def simulate_biased_log(true_orders, rng):
    """The logged lists are close to the reverse of `true_orders`, and lower positions are rarely examined."""
    events = []
    for index in range(4000):
        query = rng.choice(QUERIES)
        true_ranks = {doc_id: rank for rank, doc_id in enumerate(true_orders[query])}
        noisy_keys = {doc_id: rng.gauss(-rank, 1.0) for doc_id, rank in true_ranks.items()}
        shown = sorted(noisy_keys, key=noisy_keys.get)
        time_ms = START_MS + index * MINUTE_MS
        events.append(Search(f"s{index}", time_ms, query, shown=tuple(shown)))
        for position, doc_id in enumerate(shown, 1):
            if rng.random() < ATTRACTIVENESS_BY_TRUE_RANK[true_ranks[doc_id]] / position**1.5:
                events.append(Interaction(f"s{index}", doc_id, "click", time_ms, position))
    return events


def count_concordant_pairs(true_orders, orders):
    return sum(
        orders[query].index(better) < orders[query].index(worse)
        for query in QUERIES
        for better, worse in combinations(true_orders[query], 2)
    )


def test_training_recovers_the_true_order_from_position_biased_clicks():
    rng = Random(0)
    true_orders = {query: rng.sample([f"{query} {letter}" for letter in "abcd"], 4) for query in QUERIES}
    events = simulate_biased_log(true_orders, rng)
    click_counts = Counter(event.doc_id for event in events if isinstance(event, Interaction))
    order_by_clicks = [doc_id for doc_id, _ in click_counts.most_common()]
    assert count_concordant_pairs(true_orders, dict.fromkeys(QUERIES, order_by_clicks)) < 6

    documents = [Document(doc_id, doc_id) for order in true_orders.values() for doc_id in sorted(order)]
    settings = load_stores(Settings(deadline_ms=60_000), documents, events)
    run_training(settings, models=("counters", "hrnn"))
    with open_api_client(settings, []) as api_client:
        served_orders = {query: get_hit_ids(api_client.search(query)) for query in QUERIES}
    assert count_concordant_pairs(true_orders, served_orders) == 24
