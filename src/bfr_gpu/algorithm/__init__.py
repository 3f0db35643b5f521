"""BFR, written once for every back end."""
