from trailrank.backend.jobs.ingest import index_rows, ingest_rows
from trailrank.backend.search.schemas import SearchRequest
from trailrank.backend.services.connection import open_local_services
from trailrank.core.records import Document, Interaction, Search

SEARCH = Search("s1", 1_522_540_801_500, "银行", shown=("d1", "d2"))
# One row of a log that describes its documents. It has no title for d2.
SESSION_ROW = [Document("d1", "中国银行"), Document("d2", ""), SEARCH, Interaction("s1", "d2", "click", SEARCH.time, 2)]


def test_ingest_rows_adds_new_documents_without_replacing_indexed_ones(settings):
    index_rows(settings, [Document("d2", "河岸")])

    ingest_rows(settings, [SESSION_ROW])

    with open_local_services(settings) as services:
        response = services.ranking.search(SearchRequest(query="银行 河岸", ranker="bm25"))
    assert {hit.id for hit in response.hits} == {"d1", "d2"}


def test_ingest_rows_counts_a_reloaded_row_as_a_duplicate(graph_settings):
    first_counts = ingest_rows(graph_settings, [SESSION_ROW])
    second_counts = ingest_rows(graph_settings, [SESSION_ROW])

    assert (first_counts.loaded, first_counts.duplicates) == (1, 0)
    assert (second_counts.loaded, second_counts.duplicates) == (0, 1)
