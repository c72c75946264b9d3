"""Start and check a cluster's nodes, and hand jobs to its head."""
