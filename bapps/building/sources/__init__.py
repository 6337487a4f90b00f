"""The photos and clips that rows are cut from: finding, hashing, decoding and dividing them."""
