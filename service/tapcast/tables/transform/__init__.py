"""Selection, cleaning and merging of parsed tables into batches of readings and lab results."""
