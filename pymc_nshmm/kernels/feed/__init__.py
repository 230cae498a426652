"""One step of the forward recursion from the stays that are running, under many draws at once."""
