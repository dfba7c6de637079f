"""The drivers that move bytes between HTTP clients or servers and the layers below."""
