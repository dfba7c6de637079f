"""One request's whole course, as a state machine with no I/O and no clock."""
