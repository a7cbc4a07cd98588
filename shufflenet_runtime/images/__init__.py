"""These modules read images, resize them and draw on them."""
