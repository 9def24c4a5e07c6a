"""Reading a text into whole values, one module for each kind."""
