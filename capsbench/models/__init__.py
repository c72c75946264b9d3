"""The networks. `settings` describes and counts them without torch; `build` makes the modules."""
