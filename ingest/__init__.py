"""Reading catalogs and logs from files, and loading their events into the graph."""
