"""The compiled code. A kernel takes arrays and gives arrays, and its caller must check the arguments."""
