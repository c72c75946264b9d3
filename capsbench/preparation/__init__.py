"""Turn a scan into a network's input, and the network's output back into a mask."""
