"""Where each chain starts: a search for a good mode, and one numbering of the states."""
