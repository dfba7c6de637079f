"""One package per wire protocol. None of them imports another."""
