"""The dataset folder: an index, immutable HDF5 shards, and label files. See docs/format.md."""
