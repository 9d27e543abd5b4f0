"""Records, settings, errors, text processing, concurrency and atomic files. It imports no other package of ours."""
