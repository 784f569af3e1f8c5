"""Read and write primitives for memories, and the scope that a caller may access."""
