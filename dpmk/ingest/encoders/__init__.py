"""Pretrained models that turn an image or a text into a set of vectors."""
