"""The paper's experiments on node-link images. docs/drawings-results.md has the commands and the results."""
