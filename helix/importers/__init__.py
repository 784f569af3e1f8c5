"""Import of agent transcripts, chat exports, other memory stores' exports and documents.

`walk` lists the files, `formats` selects a reader from `sources`, and `pipeline` stores the items that it yields.
"""
