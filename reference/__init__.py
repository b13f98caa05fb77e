"""Per problem: input families, reference kernel and checker."""
