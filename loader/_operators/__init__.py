"""The operators. A node describes each, a stream orders its rows, and a reader makes them."""
