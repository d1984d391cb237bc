"""Make the arms: read libraries, swap them into images and folders, and keep the shared cache."""
