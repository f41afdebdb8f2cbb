"""What makes a fork safe, in the parent and in the child."""
