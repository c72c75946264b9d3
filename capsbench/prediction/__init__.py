"""Load trained models, and turn scans into masks with them."""
