"""A small fictional store with simulated visitors, for `trailrank demo` and the tests."""
