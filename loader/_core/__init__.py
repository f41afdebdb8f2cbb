"""What every layer needs: rows and types, checks, errors, random numbers, settings, optional imports."""
