"""`attrisk init`: a first spec, guessed from the user's own table and model."""
