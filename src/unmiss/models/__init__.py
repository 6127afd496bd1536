"""Mathematics on arrays. Nothing here knows of frames or files."""
