import subprocess
import sys

from trailrank.retrieval.embedded.index import EmbeddedIndex

UPSERT_ON_FULL_DISK_SCRIPT = """
import resource
import sys
from pathlib import Path

from trailrank.core.records import Document
from trailrank.retrieval.embedded.index import EmbeddedIndex

index = EmbeddedIndex(Path(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
index.upsert([Document(str(number), f"Item {number}") for number in range(5000)])
"""


def test_upsert_on_full_disk_raises_and_stores_nothing(tmp_path):
    index_directory = tmp_path / "index"
    command = [sys.executable, "-c", UPSERT_ON_FULL_DISK_SCRIPT, index_directory]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "UnavailableError: The embedded index failed" in process.stderr
    assert EmbeddedIndex(index_directory).count_documents() == 0
