"""What every layer needs: rows and their types, checks, errors, random numbers, settings, optional imports."""
