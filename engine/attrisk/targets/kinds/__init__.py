"""One file for each kind of model. `table` lists them."""
