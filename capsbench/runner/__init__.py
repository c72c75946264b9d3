"""Run a study here or submit it, and say beforehand what it will take."""
