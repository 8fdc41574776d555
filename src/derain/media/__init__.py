"""Readers and writers of images and video, with their metadata."""
