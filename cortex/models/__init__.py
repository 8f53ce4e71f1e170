"""The algorithms. Each works alone and knows nothing of placement, files or Ray."""
