"""SegCaps (LaLonde and Bagci 2018)."""
