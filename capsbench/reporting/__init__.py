"""From stored trials to tables, and from those to a report. Needs neither torch nor Ray."""
