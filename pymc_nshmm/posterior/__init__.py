"""Answers from a posterior: states, stays, forecasts, scores, checks and labels."""
