"""The rank agent: one on each node, beside the workload. It is started for every run, so it imports little."""
