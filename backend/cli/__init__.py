"""The command line. Commands import their heavy dependencies when they run, so that `--help` starts quickly."""
