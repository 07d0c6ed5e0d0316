"""What a Model and its Streams keep and do on the client."""
