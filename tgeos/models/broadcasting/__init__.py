"""LSTM broadcasting (Sun et al., GMD 15, 8439, 2022), our variant of it, and baselines."""
