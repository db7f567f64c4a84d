"""Decoding of camera payloads to pixels."""
