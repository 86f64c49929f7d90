"""One file for each attack: arrays in, guesses out."""
