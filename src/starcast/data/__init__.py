"""From files to indexed ratings, features and splits. Nothing here imports torch."""
