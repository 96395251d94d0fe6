"""From the files that people have to a feature store: many readers feed one writer."""
