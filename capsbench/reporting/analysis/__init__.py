"""The numbers of a report: means, intervals, verdicts and scarcity curves."""
