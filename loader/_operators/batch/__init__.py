"""The operator that groups rows, and stacks, pads or collates each group."""
