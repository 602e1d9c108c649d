"""A gallery that a real system can keep: enrol, remove, and identify at a chosen risk."""
