"""Table readers, one for each input format."""
