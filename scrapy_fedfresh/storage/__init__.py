"""The stored formats, their migrations, and the stores that hold them."""
