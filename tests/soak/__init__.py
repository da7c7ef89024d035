"""Two replicas under load, while one of them, an engine and the store fail in turn."""
