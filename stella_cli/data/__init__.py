"""From files to split windows. Loads without torch."""
