"""What the search for modes needs compiled."""
