"""The prompts of every engine: chat requests that were written for this project."""
