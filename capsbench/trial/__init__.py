"""One trial, from its settings to the store. Nothing here knows of Ray."""
