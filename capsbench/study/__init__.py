"""From a study file and its data to trials."""
