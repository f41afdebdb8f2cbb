"""What every operator is made of: nodes, references, positions, streams, tasks and readers."""
