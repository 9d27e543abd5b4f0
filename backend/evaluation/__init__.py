"""Offline evaluation: replays logged searches, ranks them with each ranker, and compares the metrics."""
