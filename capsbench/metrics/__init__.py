"""Score predicted masks against true ones."""
