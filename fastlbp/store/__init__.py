"""Features on disk: feature files, the cache, and extraction that fills them."""
