"""Listing each set's neighbours, and scoring how good they are."""
