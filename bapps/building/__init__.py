"""From a manifest and photos to shards: scan, plan, then run the tasks. See docs/building.md."""
