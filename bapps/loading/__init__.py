"""Opening any source of rows, and the torch `Dataset` over them. See docs/loading.md."""
