"""Disposable projections of the log: memories, chunks, keywords, vectors and the entity graph."""
