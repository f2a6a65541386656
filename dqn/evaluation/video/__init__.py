"""This package turns evaluation episodes into MP4 and GIF films."""
