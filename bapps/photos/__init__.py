"""Finding, decoding and telling apart the user's photos."""
