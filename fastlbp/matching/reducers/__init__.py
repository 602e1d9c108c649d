"""A reducer boils tiles down to what is wanted of them, such as error counts or ranks."""
