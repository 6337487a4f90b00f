"""Looking at a dataset: the build's validation, the contact sheet and the HTML report."""
