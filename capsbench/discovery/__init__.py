"""Work out how a folder without a manifest is laid out. Only the commands use this."""
