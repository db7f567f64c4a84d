"""Camera models, and the pixel transform between the two cameras."""
