"""The layouts and wiring that the capsule networks share."""
