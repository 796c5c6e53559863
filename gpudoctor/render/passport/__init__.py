"""What `passport` shows: figures, races and comparisons."""
