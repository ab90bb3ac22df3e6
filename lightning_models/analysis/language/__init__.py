"""Task retrieval and task learning in pretrained language models."""
