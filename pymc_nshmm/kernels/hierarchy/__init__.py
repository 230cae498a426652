"""The top level of a hierarchical Dirichlet process, given the counts of a path."""
