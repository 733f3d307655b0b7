"""Remote pollers that are killed, are disconnected, or deliver late or twice."""
