"""The step for an event and for a mini-batch, and the sample that it keeps."""
