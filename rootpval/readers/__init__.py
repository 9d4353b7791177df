"""One reader for each format of a model. All give the same specification."""
