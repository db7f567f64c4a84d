"""The schema of all parameters, and the readers of parameter and registration files."""
