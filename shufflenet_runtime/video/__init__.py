"""Reading the frames of video files, cameras and streams."""
