"""These modules find the faces in an image, and name them from a gallery."""
