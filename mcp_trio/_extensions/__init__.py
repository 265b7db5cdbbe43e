"""The extensions of the protocol. Each stands on the pipeline."""
