"""Time the product on this machine. `networks` also runs on its own, with only torch."""
