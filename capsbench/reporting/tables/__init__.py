"""The tables of a report, for any format."""
