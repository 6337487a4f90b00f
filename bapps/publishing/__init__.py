"""Sharing a dataset on the Hugging Face Hub: its card, and the upload."""
