"""Box files, which contain labels or tracker results, and their locations in a sequence directory."""
