"""The distribution of the readings in each state."""
