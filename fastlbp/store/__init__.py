"""Turns data into features, and keeps features on disk in feature files and in the cache."""
