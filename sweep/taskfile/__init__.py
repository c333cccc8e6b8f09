"""Finding, importing and bundling the files of a task."""
