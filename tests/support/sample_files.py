"""A small catalog and click log for tests of the command line."""

from pathlib import Path


def write_sample_files():
    """Write `catalog.csv` and `log.csv` to the working directory.

    The log has 60 searches for "lamp" by 7 users, who all but one click "Floor lamp".
    """
    Path("catalog.csv").write_text("id,title\n1,Desk lamp\n2,Floor lamp\n3,Lamp oil\n")
    lines = ["timestamp,user_id,query,doc_id\n"]
    for minute in range(60):
        user_index = minute % 7
        doc_id = "1" if user_index == 0 else "2"
        lines.append(f"2026-03-04 10:{minute:02}:00,u{user_index},lamp,{doc_id}\n")
    Path("log.csv").write_text("".join(lines))


def read_file_tree():
    """Return the content of every file under the working directory, by path."""
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
