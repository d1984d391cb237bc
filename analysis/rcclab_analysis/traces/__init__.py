"""Read profiler traces, split each rank's time, and say why two arms differ."""
