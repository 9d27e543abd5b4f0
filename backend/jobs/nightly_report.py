"""The nightly job's report, which `doctor` and the console also read."""

from pydantic import BaseModel, Field

from trailrank.backend.data_directory import DataDirectory


class NightlyReport(BaseModel):
    started: str
    ended: str | None = Field(default=None, description="Null while the job runs, and if it was killed.")
    steps: dict[str, str] = Field(default={}, description="The outcome of each step, by name.")
    problems: list[str] = Field(default=[], description="The error messages. The job succeeded if there are none.")

    def format_table(self) -> str:
        """Return one line for each step's outcome, and one for the overall result."""
        outcomes = self.steps | {"result": "failed" if self.problems else "ok"}
        return "\n".join(f"{name:10}{outcome}" for name, outcome in outcomes.items())


def read_nightly_report(data_directory: DataDirectory) -> NightlyReport | None:
    """Return the report of the latest nightly job, or `None` if none has run."""
    report_file = data_directory.nightly_report_file
    if not report_file.exists():
        return None
    return NightlyReport.model_validate_json(report_file.read_bytes())
