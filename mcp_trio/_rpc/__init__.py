"""The request pipeline's types, and the dispatcher that runs a peer's requests."""
