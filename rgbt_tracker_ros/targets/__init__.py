"""All targets: their tracks, the association of detections, the primary target and expiry."""
