"""Each module times one library. `time_row(row, threads, workers)` gives a `Timing`, or None for a row it lacks."""
