"""The records that pass between packages: documents, log events and knowledge-graph triples.

Times are Unix timestamps in milliseconds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

InteractionType = Literal["click", "favourite", "cart", "purchase"]
ExpansionStrategy = Literal["simple", "precise", "required", "two_terms", "boost"]

IS_A = "is_a"
"""The relation from a term to a broader term."""
SAME_AS = "same_as"
"""The relation between synonyms."""

MAX_SHOWN = 1000
"""The maximum length of a search's result list."""
MAX_MODEL_TEXT_LENGTH = 6000
"""No model reads more than this many characters of a title or a body."""
FACET_FIELDS = ("category", "brand", "price")
"""The only keys of `Document.fields` that a model reads. They match in any letter case."""


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    title: str
    body: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The title and the body as one string."""
        if self.title and self.body:
            return f"{self.title}: {self.body}"
        return self.title or self.body

    def trim_for_models(self) -> Document:
        """Return a copy without the text and the fields that no model reads."""
        facets = {name: value for name, value in self.fields.items() if name.casefold() in FACET_FIELDS}
        return Document(self.id, self.title[:MAX_MODEL_TEXT_LENGTH], self.body[:MAX_MODEL_TEXT_LENGTH], facets)


class Search(NamedTuple):
    """One query by one visitor. `user` and `session` are empty if the caller did not supply them."""

    id: str
    time: int
    query: str
    user: str = ""
    session: str = ""
    shown: tuple[str, ...] = ()
    """The ids of the documents on the result page, in order."""
    variant: str = ""
    model_version: str = ""


class Interaction(NamedTuple):
    """A visitor's action on a document after a search."""

    search_id: str
    doc_id: str
    type: InteractionType
    time: int
    position: int = 0
    """The document's rank on the result page, from 1. It is 0 if unknown."""


class PartialSearch(NamedTuple):
    """Data about a search that comes from another record, such as a click.

    The search's timestamped record may arrive later or never. If it arrives, it overrides `time` and `query`.
    """

    search_id: str
    time: int
    query: str = ""
    client: str = ""
    """The client id, which identifies the visitor until the search's record does."""
    user: str = ""
    """The signed-in user. It takes precedence over the visitor in the search's record."""
    session: str = ""
    impressions: tuple[tuple[int, str], ...] = ()
    """Pairs of position and document id. They are the fallback for a search without a `shown` list."""


Event = Search | Interaction | PartialSearch
LogEntry = Event | Document
"""A record of a log file. Some log formats also describe the documents that their events refer to."""


class Triple(NamedTuple):
    """A fact of the knowledge graph."""

    subject: str
    relation: str
    object: str


class Statement(NamedTuple):
    """A fact and the sentence that it was extracted from."""

    triple: Triple
    sentence: str


class Extraction(NamedTuple):
    """All the statements extracted from one document. An extraction with only `doc_id` marks a deleted document."""

    doc_id: str
    title: str = ""
    digest: str = ""
    """A hash of the extraction's input, which shows whether the document must be processed again."""
    statements: Sequence[Statement] = ()
