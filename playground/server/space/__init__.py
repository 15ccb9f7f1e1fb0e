"""Write a Hugging Face Space, and upload it."""
