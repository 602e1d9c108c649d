"""From a picture of a whole hand to its palm's region of interest."""
