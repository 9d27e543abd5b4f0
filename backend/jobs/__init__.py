"""Batch jobs: ingest, the nightly job, fact extraction, `doctor` and `reproduce`."""
