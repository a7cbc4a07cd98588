"""Finding faces in an image, and naming them from a gallery."""
