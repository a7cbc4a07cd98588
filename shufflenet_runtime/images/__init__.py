"""Reading, resizing and drawing on images."""
