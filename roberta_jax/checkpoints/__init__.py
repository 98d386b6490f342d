"""Run folders and Hugging Face folders."""
