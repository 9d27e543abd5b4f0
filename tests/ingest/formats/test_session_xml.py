import gzip

import pytest

from tests.support.log_files import parse_log, select_entries
from trailrank.core.records import Document, Interaction, Search
from trailrank.ingest.formats.research import UNDATED_START_MS
from trailrank.ingest.readers.rows import FileError

TREC_XML = """<sessiontrack>
<session num="7" starttime="09:59:50.0" userid="42"><topic num="3"><desc>Tea</desc></topic>
 <interaction num="1" starttime="10:00:00.500000"><query>Green  tea</query><results>
  <result rank="11"><url>http://a</url><clueweb09id>a</clueweb09id><title>Tea &amp;amp; cake</title>
   <snippet>See ?x=1&amp;copy=2</snippet></result>
  <result rank="12"><clueweb12id>b</clueweb12id><title/></result></results>
  <clicked><click num="1" starttime="10:00:04.500000"><rank>12</rank></click></clicked></interaction>
 <currentquery starttime="10:01:00.500000"><query>matcha</query></currentquery></session>
<session num="8"><interaction><query>x</query><clicked><click><rank>1</rank></click></clicked></interaction></session>
</sessiontrack>"""

TIANGONG_XML = """<?xml version="1.0" encoding="UTF-8"?><track><session num="1" starttime="1522540800">
<interaction num="1" starttime="1522540801.5"><query>银行</query><query_id>q1</query_id><results>
<result rank="1"><url>http://a</url><docid>d1</docid><title>中国银行</title><relevance><DBN>0.5</DBN></relevance></result>
<result rank="2"><url>http://b</url><docid>d2</docid><title>UNK</title></result></results>
<clicked><click><rank>2</rank></click><click><rank>1</rank></click></clicked></interaction></session></track>"""


@pytest.fixture
def trec_entries():
    """The entries of session 7."""
    entries, _ = parse_log(TREC_XML, "track.xml")
    return entries


@pytest.fixture
def tiangong_entries():
    (entries,) = parse_log(TIANGONG_XML, "sessions", format="tiangong")
    return entries


def test_trec_results_become_documents_with_unescaped_text(trec_entries):
    expected_documents = [Document("a", "Tea & cake", "See ?x=1&copy=2"), Document("b", "")]
    assert select_entries(Document, trec_entries) == expected_documents


def test_trec_interaction_becomes_a_search_at_the_default_start_time(trec_entries):
    search, _ = select_entries(Search, trec_entries)
    assert search == Search(search.id, UNDATED_START_MS, "green tea", "42", search.session, ("a", "b"))


def test_trec_current_query_becomes_the_last_search_of_the_session(trec_entries):
    first_search, last_search = select_entries(Search, trec_entries)
    assert last_search == Search(last_search.id, first_search.time + 60_000, "matcha", "42", first_search.session)


def test_trec_ids_match_those_in_existing_graphs(trec_entries):
    search, _ = select_entries(Search, trec_entries)
    assert (search.id, search.session) == ("7-1#89008826", "7#89008826")


def test_trec_click_has_its_rank_and_delay(trec_entries):
    search, _ = select_entries(Search, trec_entries)
    assert select_entries(Interaction, trec_entries) == [Interaction(search.id, "b", "click", search.time + 4000, 12)]


def test_trec_rejects_a_session_with_a_click_on_no_result():
    _, rejected_row = parse_log(TREC_XML, "track.xml")
    assert str(rejected_row) == "track.xml:9: query 1 has a click at rank 1, where it lists no result"


def test_trec_file_may_be_compressed(trec_entries):
    entries, rejected_row = parse_log(gzip.compress(TREC_XML.encode()), "track.XML.gz")
    assert entries == trec_entries
    assert rejected_row.line_number == 9


def test_tiangong_title_unk_is_empty(tiangong_entries):
    assert select_entries(Document, tiangong_entries) == [Document("d1", "中国银行"), Document("d2", "")]


def test_tiangong_search_has_its_absolute_time(tiangong_entries):
    (search,) = select_entries(Search, tiangong_entries)
    assert (search.time, search.query) == (1_522_540_801_500, "银行")


def test_tiangong_clicks_without_times_are_in_file_order(tiangong_entries):
    first_click, second_click = select_entries(Interaction, tiangong_entries)
    assert (first_click.doc_id, second_click.doc_id) == ("d2", "d1")
    assert first_click.time < second_click.time


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        pytest.param(TREC_XML[:300], "not well-formed", id="truncated"),
        pytest.param(TREC_XML.replace("&amp;copy", "& "), "line 5", id="unescaped ampersand"),
        pytest.param("<unrelated/>", "no <session>", id="no session"),
    ],
)
def test_read_session_xml_reports_an_unreadable_file(content, expected_message):
    with pytest.raises(FileError, match=expected_message):
        parse_log(content, "sessions", format="trec-session")
