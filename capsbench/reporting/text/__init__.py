"""The sentences of a report and of a plan."""
