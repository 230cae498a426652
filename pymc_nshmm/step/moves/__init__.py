"""The Markov moves that a sweep is made of."""
