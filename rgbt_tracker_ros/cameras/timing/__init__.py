"""The timeline: when each image was captured, and which images belong together."""
