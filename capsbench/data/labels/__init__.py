"""Read masks, and find the classes in them."""
