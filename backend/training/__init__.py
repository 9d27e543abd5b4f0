"""The training pipeline, from stored searches to a published bundle."""
