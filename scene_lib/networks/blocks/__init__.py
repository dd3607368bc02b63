"""The building blocks of convolutional networks, and a small network for ablating them."""
