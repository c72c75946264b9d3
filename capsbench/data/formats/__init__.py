"""One decoder for each kind of file. `decoders` chooses among them."""
