"""Each module lays a report's blocks out in one format, and keeps users' text as text in it."""
