"""Remote pollers: sharding a zone's devices, and delivering their samples to the server."""
