"""Lists and labels the images of a database, from its layout or from a table, and makes synthetic databases."""
