from trailrank.backend.jobs.log_directory import list_log_files


def write_files(directory, *names):
    for name in names:
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")


def test_list_log_files_includes_subdirectories(tmp_path):
    write_files(tmp_path, "today.csv", "old/day.csv.gz")
    assert list_log_files(tmp_path, tmp_path / "data") == [tmp_path / "old/day.csv.gz", tmp_path / "today.csv"]


def test_list_log_files_omits_hidden_temporary_and_empty_files(tmp_path):
    write_files(tmp_path, ".hidden.csv", ".cache/day.csv", "~$day.xlsx", "upload.csv.part", "day.csv~")
    (tmp_path / "empty.csv").touch()
    assert list_log_files(tmp_path, tmp_path / "data") == []


def test_list_log_files_omits_data_directory(tmp_path):
    write_files(tmp_path, "today.csv", "data/rejects/today.csv")
    assert list_log_files(tmp_path, tmp_path / "data") == [tmp_path / "today.csv"]


def test_list_log_files_accepts_log_directory_inside_data_directory(tmp_path):
    write_files(tmp_path, "logs/today.csv")
    assert list_log_files(tmp_path / "logs", tmp_path) == [tmp_path / "logs/today.csv"]
