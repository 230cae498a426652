"""The probability of a path as a series of Bernoulli trials, to leave a stay or to go on."""
