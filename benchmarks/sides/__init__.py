"""What each library is asked to do, a module per environment."""
