"""Model kinds, one per module or package."""
