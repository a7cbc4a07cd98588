"""These modules read the frames of video files, cameras and streams."""
